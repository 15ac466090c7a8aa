const DATA = JSON.parse(document.getElementById("data").textContent);

// Strings become text nodes, so no name can ever be read as markup.
function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(props || {})) {
    if (key.startsWith("on")) node[key] = value;
    else node.setAttribute(key, value);
  }
  node.append(...present(children));
  return node;
}
const present = children => children.flat(9).filter(child => child || child === 0);
const fill = (node, ...children) => node.replaceChildren(...present(children));
const fixed = (value, digits = 2) => value.toFixed(digits).replace("-", "−");
const percent = share => (share > 0.995 && share < 1 ? ">99" : Math.round(100 * share)) + "%";
const plural = (count, word) => `${count} ${word}${count === 1 ? "" : "s"}`;
const at = ([x, y]) => `left:${100 * x}%;top:${100 * y}%`;

function whereIs([x, y]) {
  const third = share => Math.min(2, Math.floor(3 * share));
  return [["top left", "top", "top right"], ["left", "centre", "right"], ["bottom left", "bottom", "bottom right"]][third(y)][third(x)];
}

function rampColour(value) {
  const place = Math.min(value, 0.9999) * (DATA.ramp.length - 1), low = Math.floor(place);
  return DATA.ramp[low].map((channel, i) => channel + (DATA.ramp[low + 1][i] - channel) * (place - low));
}
const RAMP = Array.from({ length: 256 }, (_, value) => rampColour(value / 255));

// The browser enlarges the values smoothly, and only then do they get their colours.
function heatMap({ map, columns }) {
  const cells = Array.from(atob(map), cell => cell.charCodeAt(0));
  const small = h("canvas", { width: columns, height: cells.length / columns });
  const grey = Uint8ClampedArray.from(cells.flatMap(value => [value, value, value, 255]));
  small.getContext("2d").putImageData(new ImageData(grey, columns), 0, 0);
  const canvas = h("canvas", { width: 112, height: 112, "aria-hidden": true });
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.imageSmoothingQuality = "high";
  pen.drawImage(small, 0, 0, 112, 112);
  const image = pen.getImageData(0, 0, 112, 112);
  for (let i = 0; i < image.data.length; i += 4) image.data.set(RAMP[image.data[i]], i);
  pen.putImageData(image, 0, 0);
  return canvas;
}

function tile(aspect, ...layers) {
  return h("div.tile", {}, h("div.shot", { style: `aspect-ratio:${aspect};width:${100 * Math.min(1, aspect)}%` }, layers));
}
const pictureOf = picture => (typeof picture === "number" ? DATA.pictures[picture] : picture);

// A picture with, if `marks` has them, its heat map, box and peak.
function shot(picture, marks, alt, ...more) {
  const { url, aspect } = pictureOf(picture), box = marks.box;
  return tile(
    aspect,
    h("img", { src: url, alt: alt + (marks.peak ? `, marked at the ${whereIs(marks.peak)}` : "") }),
    marks.map && heatMap(marks),
    box && h("div.box", { style: `${at(box)};width:${100 * (box[2] - box[0])}%;height:${100 * (box[3] - box[1])}%` }),
    marks.peak && h("div.dot", { style: at(marks.peak) }),
    more,
  );
}

// Only what is inside the box.
function closeUp(picture, { box: [x0, y0, x1, y1] }, alt) {
  const { url, aspect } = pictureOf(picture), width = x1 - x0, height = y1 - y0;
  const style = `${at([-x0 / width, -y0 / height])};width:${100 / width}%;height:${100 / height}%`;
  return tile((aspect * width) / height, h("img", { src: url, alt, style }));
}
const figure = (caption, content) => h("figure", {}, content, h("figcaption", {}, caption));

function bar(value, largest) {
  const inner = h("i", { style: `width:${(100 * Math.abs(value)) / (largest || 1)}%` });
  return h(value < 0 ? "div.bar.against" : "div.bar", { "aria-hidden": true }, inner);
}

function heatLegend() {
  const colours = DATA.ramp.map(([r, g, b]) => `rgb(${r},${g},${b})`).join();
  const toggle = h("input", { type: "checkbox", onchange: () => document.body.classList.toggle("no-heat", !toggle.checked) });
  toggle.checked = !document.body.classList.contains("no-heat");
  return h(
    "div.line.soft", {},
    h("label", {}, toggle, " Heat maps"),
    h("span", {}, "least alike", h("span.ramp", { style: `background:linear-gradient(90deg,${colours})` }), "most alike, within each picture"),
  );
}

// A filterable list beside the view of its current item. The list is one tab stop; arrow keys move within it.
function browser(items, { what, filters, entry, text, view }) {
  const main = h("main.stack"), count = h("p.soft", { role: "status" });
  const buttons = items.map((item, index) => h("button", { tabindex: -1, onclick: () => choose(index) }, entry(item)));
  const list = h("div.list", { role: "group", "aria-label": what }, buttons);
  const search = h("input", { type: "search", placeholder: "Filter by name", "aria-label": `Filter ${what}`, oninput: sift });
  const kind = h("select", { "aria-label": "Show", onchange: sift }, filters.map(([title]) => h("option", {}, title)));
  const texts = items.map(item => text(item).toLowerCase());
  let current = 0, shown = [];

  function choose(index) {
    buttons[current].tabIndex = -1;
    buttons[current].removeAttribute("aria-current");
    buttons[index].tabIndex = 0;
    buttons[index].setAttribute("aria-current", true);
    current = index;
    fill(main, view(items[index]));
  }
  function sift() {
    const words = search.value.toLowerCase().split(/\s+/), wanted = filters[kind.selectedIndex][1];
    items.forEach((item, i) => (buttons[i].hidden = !(wanted(item) && words.every(word => texts[i].includes(word)))));
    shown = [...items.keys()].filter(i => !buttons[i].hidden);
    count.textContent = `${shown.length} of ${items.length} ${what}`;
    if (shown.length) choose(shown.includes(current) ? current : shown[0]);
    else fill(main, h("p.card", {}, "Nothing matches."));
  }
  list.onkeydown = event => {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const next = { Home: shown[0], End: shown.at(-1) }[event.key] ?? shown[shown.indexOf(current) + step];
    if (next === undefined) return;
    event.preventDefault();
    choose(next);
    buttons[next].focus();
  };
  sift();
  return items.length === 1 ? main : h("div.split", {}, h("nav.stack", {}, search, kind, count, list), main);
}

function listEntry(picture, title, detail, flag) {
  return [
    h("img", { src: pictureOf(picture).url, alt: "", loading: "lazy" }),
    h("span", {}, h("b", {}, title), h("span.soft", {}, flag && [h("span.flag", {}, flag), " "], detail)),
  ];
}

function page(subtitle, ...content) {
  document.body.append(
    h("header", {}, h("h1", {}, document.title), h("span.soft", {}, subtitle)),
    h("div.stack", {}, DATA.model?.note && h("p.note", {}, DATA.model.note), content),
  );
}
