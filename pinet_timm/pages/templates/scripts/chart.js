// Small charts whose axes both run up to 100%.
import { h, svg } from "./dom.js";

const [LEFT, TOP, SIDE] = [44, 8, 240];

/** The point's place in the drawing, for a y axis that starts at `floor`. */
const placer = (floor) => (x, y) => [LEFT + (SIDE * x) / 100, TOP + (SIDE * (100 - y)) / (100 - floor)];

function axes(at, floor, xTitle, yTitle) {
  const text = (x, y, anchor, words, more) => svg("text", { x, y, "text-anchor": anchor, ...more }, words);
  const ticks = [0, 1, 2, 3, 4, 5].map((step) => {
    const [across, up] = [20 * step, floor + ((100 - floor) * step) / 5];
    const [x, y] = at(across, up);
    return [
      svg("path.grid", { d: `M${x},${TOP}v${SIDE}M${LEFT},${y}h${SIDE}` }),
      text(x, TOP + SIDE + 15, "middle", across),
      text(LEFT - 5, y + 4, "end", up),
    ];
  });
  return [
    ticks,
    text(LEFT + SIDE / 2, TOP + SIDE + 33, "middle", xTitle),
    text(-TOP - SIDE / 2, 12, "middle", yTitle, { transform: "rotate(-90)" }),
  ];
}

/** `draw` gets `line(points, style)` and `dot(x, y, radius, words)`, and returns what it made with them. */
export function chart({ alt, xTitle, yTitle, floor = 0 }, draw) {
  const at = placer(floor);
  const line = (points, style) =>
    svg(`polyline.curve.${style}`, { points: points.map((point) => at(...point)).join(" ") });
  const dot = (x, y, r, words) => svg("circle.mark", { cx: at(x, y)[0], cy: at(x, y)[1], r }, svg("title", {}, words));
  const size = `0 0 ${LEFT + SIDE + 12} ${TOP + SIDE + 38}`;
  return svg(
    "svg.chart",
    { viewBox: size, role: "img", "aria-label": alt },
    axes(at, floor, xTitle, yTitle),
    draw({ line, dot }),
  );
}

/** An entry of a legend, for the line of that style. */
export const key = (style, ...words) =>
  h(
    "p.soft",
    {},
    svg("svg.key", { viewBox: "0 0 28 8", "aria-hidden": true }, svg(`path.curve.${style}`, { d: "M0,4h28" })),
    words,
  );
