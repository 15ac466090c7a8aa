// A dialog that enlarges pictures to their boxes, side by side and at one scale.
import { figure, h } from "./dom.js";
import { percent } from "./format.js";
import { heatSwitch } from "./heat.js";
import { isWide, layers, pictureOf } from "./picture.js";

/** Width and height over the longer of the two. */
function shape(view) {
  const { aspect } = pictureOf(view);
  return aspect > 1 ? [1, 1 / aspect] : [aspect, 1];
}

function caption(view) {
  const { width, original } = pictureOf(view);
  const reduced = original > width && ` (stored at ${percent(width / original)} of the original's width)`;
  return [view.caption ?? view.alt, reduced];
}

/** The longer side, in screen pixels, at which a share `side` of each picture fits its pane. */
function fitting(views, panes, side) {
  const fits = views.flatMap((view, i) => [
    panes[i].clientWidth / shape(view)[0],
    panes[i].clientHeight / shape(view)[1],
  ]);
  return Math.min(...fits) / side;
}

function middleOf(pane) {
  const { offsetWidth, offsetHeight } = pane.firstChild;
  return [
    Math.min(1, (pane.scrollLeft + Math.min(pane.clientWidth, offsetWidth) / 2) / offsetWidth),
    Math.min(1, (pane.scrollTop + Math.min(pane.clientHeight, offsetHeight) / 2) / offsetHeight),
  ];
}

function place(view, pane, longer, [x, y]) {
  const [width, height] = shape(view).map((share) => share * longer);
  pane.firstChild.style = `width:${width}px;height:${height}px`;
  pane.scrollTo(x * width - pane.clientWidth / 2, y * height - pane.clientHeight / 2);
}

function zoom(title, views) {
  const panes = views.map((view) =>
    h("div.pane", { tabindex: 0, role: "group", "aria-label": view.alt }, h("div.layers", {}, layers(view))),
  );
  const slider = h("input", { type: "range", step: "any" });
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "div.stack",
      {},
      h("div.line.spread", {}, h("h2", {}, title), h("button.plain", { onclick: () => dialog.close() }, "Close")),
      h(
        views.every(isWide) ? "div.panes.stacked" : "div.panes",
        {},
        views.map((view, i) => figure(caption(view), panes[i])),
      ),
      h("div.line", {}, h("label.line.soft", {}, "Magnify", slider), views[0].map && heatSwitch()),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();

  const [x0, , x1] = views[0].window ?? [0, 0, 1, 1];
  const start = fitting(views, panes, x1 - x0);
  const ownPixels = pictureOf(views[0]).width / shape(views[0])[0];
  slider.min = Math.log(fitting(views, panes, 1));
  slider.max = Math.log(2 * Math.max(2 * start, ownPixels || 0));
  slider.value = Math.log(start);
  const middles = views.map(({ window: [a, b, c, d] = [0, 0, 1, 1] }) => [(a + c) / 2, (b + d) / 2]);
  slider.oninput = () => {
    for (const [i, pane] of panes.entries()) place(views[i], pane, Math.exp(slider.value), middles[i]);
  };
  slider.oninput();
  for (const [i, pane] of panes.entries()) {
    // Further out, the edges of the picture decide what is in the middle, and not the reader.
    pane.onscroll = () => {
      if (slider.value > Math.log(start) - 0.01) middles[i] = middleOf(pane);
    };
  }
}

/** `content` as a button that enlarges `views`. */
export function zoomable(content, title, views) {
  // Its name is its content, so that the pictures' descriptions are read out and voice control can use its captions.
  return h("button.zoom", { title: "Enlarge", "aria-haspopup": "dialog", onclick: () => zoom(title, views) }, content);
}

addEventListener("hashchange", () => document.querySelector("dialog[open]")?.close());
