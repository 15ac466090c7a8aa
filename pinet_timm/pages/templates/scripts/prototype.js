// One prototype of the atlas: its source, its nearest photos, and how it stands up to noise.
import { addressOf } from "./address.js";
import { figure, h, named } from "./dom.js";
import { editor } from "./edits.js";
import { fixed } from "./format.js";
import { heatSwitch, showMaps } from "./heat.js";
import { DATA } from "./page.js";
import { closeUp, shot } from "./picture.js";
import { zoomable } from "./zoom.js";

export const classesOf = (prototype) => prototype.weights.map(([label]) => DATA.classes[label]);

/** The flags are found on photos of a prototype's own classes, so without any it has not been checked. */
export const unchecked = (prototype) => classesOf(prototype).every((kind) => !kind.photos);

const section = (title, ...content) => h("section.card.stack", {}, h("h3", {}, title), content);

function findings(prototype) {
  const { twin, stray } = prototype;
  const note = (title, ...words) => h("p.note", {}, h("b", {}, title), " ", words);
  return [
    twin !== null &&
      note(
        "Duplicate.",
        "It nearly always peaks where ",
        h("a", { href: addressOf({ open: String(twin) }) }, `prototype ${twin}`),
        " does.",
      ),
    stray &&
      note("Fires on other classes.", "Most of the photos that it answers to most strongly are of other classes."),
    unchecked(prototype) && note("Not checked.", "The photos that were given include none of its class."),
  ];
}

function imagined({ label, imagined: views }) {
  const captions = ["z", "z-hat"];
  const alts = ["Self-similarity of the photo's features", "Self-similarity of the guided empty input's features"];
  return h(
    "details.card.control",
    { ontoggle: (event) => event.target.open && showMaps(true) },
    h("summary", {}, h("h3", {}, "What the model imagines for ", named(label))),
    h(
      "div.stack",
      {},
      h(
        "p.soft",
        {},
        "The heat maps show how alike each place is to the class's highest peak: in the photo's features (z), and in those ",
        "of an empty input that is told only where the first layer was active (z-hat). PINet trains the two to agree.",
      ),
      heatSwitch(),
      h(
        "div.gallery",
        {},
        views.map((view, i) => figure(captions[i], shot({ ...view, alt: alts[i] }))),
      ),
    ),
  );
}

export function prototypeView(prototype, photosAre) {
  const { index, nearest, clean, noisy, weights } = prototype;
  const title = `Prototype ${index}`;
  const source = prototype.source && { ...prototype.source, alt: `The training patch of prototype ${index}` };
  const enlarged = (draw, view) => zoomable(draw(view), view.alt, [view, source !== view && source].filter(Boolean));
  const near = (found) => {
    const view = { ...found, alt: `A photo of ${found.label} near to prototype ${index}` };
    const caption = [
      h("b", {}, named(view.label)),
      `, similarity ${fixed(view.similarity)}`,
      h("br"),
      named(view.name),
    ];
    return figure(
      caption,
      enlarged((one) => h("span.pair", {}, closeUp(one), shot(one)), view),
    );
  };
  const trial = (words, view) =>
    figure(`${words}, similarity ${fixed(view.similarity)}`, enlarged(shot, { ...view, alt: `${title}: ${words}` }));
  const kind = classesOf(prototype).find((one) => one.imagined);
  return [
    h(
      "section.card.verdict",
      {},
      h(
        "div.stack",
        {},
        h("h2", {}, h("strong", {}, title), prototype.name && [", ", named(prototype.name)]),
        weights.map(([label, weight]) =>
          h("p", {}, "For ", h("b", {}, named(DATA.classes[label].label)), `, with a weight of ${fixed(weight)}.`),
        ),
        findings(prototype),
        editor(prototype),
      ),
      source &&
        figure(
          ["Its source ", named(source.name)],
          enlarged((one) => h("span.pair", {}, closeUp(one), shot(one)), source),
        ),
    ),
    nearest.length > 0 && section(`Its best matches among ${photosAre}`, h("div.gallery.broad", {}, nearest.map(near))),
    clean &&
      section("Under noise", heatSwitch(), h("div.gallery", {}, trial("Clean", clean), trial("With noise", noisy))),
    kind && imagined(kind),
  ];
}
