// Heat maps, which lie over pictures only on request.
import { h } from "./dom.js";

// Red, green, blue and opacity, from dark violet to pale yellow. Lightness rises, so it reads without colour vision.
const STOPS = [
  [12, 8, 48, 150],
  [34, 14, 86, 135],
  [128, 32, 110, 115],
  [238, 104, 44, 115],
  [255, 232, 96, 135],
];
const SIDE = 168;
const RAMP = Array.from({ length: 256 }, (_, value) => {
  const place = (value / 256) * (STOPS.length - 1);
  const low = Math.floor(place);
  return STOPS[low].map((channel, i) => channel + (STOPS[low + 1][i] - channel) * (place - low));
});
const unpainted = new WeakMap();
const mapsShown = () => document.body.classList.contains("maps");

// The browser enlarges the values smoothly, and only then do they get their colours.
async function paint(canvas) {
  if (!unpainted.has(canvas)) return;
  const grey = h("img", { src: unpainted.get(canvas) });
  unpainted.delete(canvas);
  await grey.decode();
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.imageSmoothingQuality = "high";
  pen.drawImage(grey, 0, 0, SIDE, SIDE);
  const image = pen.getImageData(0, 0, SIDE, SIDE);
  for (let i = 0; i < image.data.length; i += 4) image.data.set(RAMP[image.data[i]], i);
  pen.putImageData(image, 0, 0);
}

/** The layer for a map, which comes as the address of a grey picture. */
export function heatMap(map) {
  const canvas = h("canvas.heat", { width: SIDE, height: SIDE, "aria-hidden": true });
  unpainted.set(canvas, map);
  if (mapsShown()) paint(canvas);
  return canvas;
}

export function showMaps(shown) {
  document.body.classList.toggle("maps", shown);
  for (const toggle of document.querySelectorAll(".heat-switch input")) toggle.checked = shown;
  if (shown) document.querySelectorAll("canvas.heat").forEach(paint);
}

/** The switch for all of a page's maps, with their legend. */
export function heatSwitch() {
  const toggle = h("input", { type: "checkbox", onchange: () => showMaps(toggle.checked) });
  toggle.checked = mapsShown();
  const colours = STOPS.map(([r, g, b]) => `rgb(${r},${g},${b})`).join();
  const ramp = h("span.ramp", { style: `background:linear-gradient(90deg,${colours})` });
  return h(
    "div.line.soft.heat-switch",
    {},
    h("label.control", {}, toggle, " Heat maps"),
    h("span.heat", {}, "least alike", ramp, "most alike, within each picture"),
  );
}
