// Pictures in true proportions, with outlines.
//
// A view is { picture, alt } and any of the marks { peak, box, window, map, outlines }, as shares of the picture.
// `picture` is an index into DATA.pictures, or such an entry itself.
import { h } from "./dom.js";
import { heatMap } from "./heat.js";
import { DATA } from "./page.js";

const PLACES = [
  ["top left", "top", "top right"],
  ["left", "centre", "right"],
  ["bottom left", "bottom", "bottom right"],
];
const WHOLE = [0, 0, 1, 1];

export const pictureOf = ({ picture }) => DATA.pictures?.[picture] ?? picture;

export const isWide = (view) => pictureOf(view).aspect > 1.9;

const third = (share) => Math.min(2, Math.floor(3 * share));
const whereIs = ([x, y]) => PLACES[third(y)][third(x)];
const at = ([x, y]) => `left:${100 * x}%;top:${100 * y}%;`;
const covering = ([x0, y0, x1, y1]) => `${at([x0, y0])}width:${100 * (x1 - x0)}%;height:${100 * (y1 - y0)}%`;

// Moved back by the same share of its own size, a marker stays whole at any edge.
const dot = ([x, y]) => h("span.dot.heat", { style: `${at([x, y])}translate:${-100 * x}% ${-100 * y}%` });

// A number sits on top of its box, to hide nothing in it, unless the picture ends there. It grows towards the middle.
function pin([x0, y0, x1], numbers) {
  const side = x0 + x1 > 1 ? `right:${100 * (1 - x1)}%` : `left:${100 * x0}%`;
  return h("span.pin", { style: `${side};top:max(0px,${100 * y0}% - 1.5em)` }, numbers);
}

/** The whole picture with its marks. It fills whatever holds it. */
export function layers(view, small = false) {
  const { url, small: smallUrl = url } = pictureOf(view);
  const alt = view.alt && view.peak ? `${view.alt}, marked at the ${whereIs(view.peak)}` : view.alt;
  const outlines = view.outlines ?? (view.box ? [[view.box]] : []);
  return [
    h("img", { loading: small ? "lazy" : undefined, src: small ? smallUrl : url, alt }),
    view.map && heatMap(view.map),
    view.map && dot(view.peak),
    outlines.map(([box]) => h("span.box", { style: covering(box) })),
    outlines.map(([box, numbers]) => numbers && pin(box, numbers)),
  ];
}

function framed(view, [x0, y0, x1, y1], small) {
  const [width, height] = [x1 - x0, y1 - y0];
  const place = covering([-x0 / width, -y0 / height, (1 - x0) / width, (1 - y0) / height]);
  const style = `--aspect:${pictureOf(view).aspect}`;
  return h("span.shot", { style }, h("span.layers", { style: place }, layers(view, small)));
}

/** The whole picture. A `small` one is for long lists, and loads when it comes into sight. */
export const shot = (view, small = false) => framed(view, WHOLE, small);

/** The box and a little around it. All close-ups show the same share of their pictures. */
export const closeUp = (view, small = false) => framed(view, view.window, small);
