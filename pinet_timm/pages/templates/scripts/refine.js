// The page of a repair: whether accuracy held, what changed, what to do next, and prototypes before and after.
import { figure, h, named } from "./dom.js";
import { fixed, listing, percent, plural, whole } from "./format.js";
import { heatSwitch } from "./heat.js";
import { DATA, page } from "./page.js";
import { shot } from "./picture.js";
import { zoomable } from "./zoom.js";

const { stages, counts, reward, warnings, held_out_photos: heldOut, names_lost: namesLost } = DATA;
const [first, last] = [stages[0], stages.at(-1)];
const FIGURES = {
  held_out_accuracy: `Accuracy on ${plural(heldOut, "held-out photo")}, %`,
  accuracy: "Accuracy, %",
  mean_reward: "Highlights on places like those rated well, %",
  activation_precision: "Highlights on the marked object, %",
  on_object: "Peaks on the marked object, %",
  distinct: "Different places looked at",
};
const fromTo = (key) => `from ${fixed(first[key], 1)}% to ${fixed(last[key], 1)}%`;
const section = (title, ...content) => h("section.card.stack.tight", {}, h("h2.small", {}, title), content);
const fell = (key) => first[key] - last[key] > 1;
const accuracyFell = fell("held_out_accuracy") || fell("accuracy");
const gained = last.mean_reward > first.mean_reward;

function headline() {
  const evidence = gained ? "More of the evidence is where you rated it well" : "The evidence did not improve";
  return h(
    "section.card.stack.tight",
    {},
    h("h2", {}, evidence, ". ", h("strong", {}, accuracyFell ? "Accuracy fell." : "Accuracy held.")),
    h(
      "p",
      {},
      heldOut > 0 && `On ${plural(heldOut, "held-out photo")}, accuracy went ${fromTo("held_out_accuracy")}. `,
      `On ${DATA.photos}, accuracy went ${fromTo("accuracy")}, and the share of the highlights that lies on places `,
      `like those rated well went ${fromTo("mean_reward")}.`,
    ),
  );
}

const whatChanged = () =>
  section(
    "What changed",
    h(
      "p",
      {},
      `${whole(counts.changed)} of ${plural(counts.prototypes, "prototype")} changed to another training patch. `,
      `${whole(counts.moved)} now ${counts.moved === 1 ? "looks" : "look"} at another place in most photos.`,
    ),
    namesLost.length > 0 && h("p", {}, "These names no longer fit, and were removed: ", named(listing(namesLost, 20))),
    h(
      "p.soft",
      {},
      reward.verdict ?? "The ratings of an earlier repair were reused, and not checked again.",
      reward.simulated > 0 && ` ${whole(reward.simulated)} of them were simulated.`,
    ),
  );

function whatNext() {
  const steps = [
    !gained && "Keep the old model.",
    accuracyFell &&
      "Look at the pictures below. If the old prototypes lay on a shortcut, such as a label or a ruler, the lower " +
        "accuracy is the honest one. If not, keep the old model.",
    reward.support < 1 && "Add ratings of the old model to the same file, and run pinet refine on it again.",
    gained && "Look through the new model with pinet prototypes, and remove what is still wrong with pinet edit.",
    gained && "Score the new model with pinet evaluate before you use it.",
  ];
  const items = steps.filter(Boolean).map((step) => h("li", {}, step));
  return section("What to do next", h("ul", {}, items));
}

function table() {
  const row = ([key, title]) => [
    h("th", { scope: "row" }, title),
    stages.map((stage) => h("td", {}, fixed(stage[key], 1))),
  ];
  const header = [h("td"), stages.map(({ title }) => h("th", { scope: "col" }, title))];
  const rows = Object.entries(FIGURES).filter(([key]) => stages.every((stage) => key in stage));
  const lines = [header, ...rows.map(row)].map((cells) => h("tr", {}, cells));
  return section(`After each step, on ${DATA.photos}`, h("div.scroll", { tabindex: 0 }, h("table", {}, lines)));
}

function example({ prototype, name, label, picture, before, after }) {
  const views = Object.entries({ Before: before, After: after }).map(([when, marks]) => ({
    ...marks,
    picture,
    alt: `Prototype ${prototype} ${when.toLowerCase()} repair`,
    caption: `${when}: ${percent(marks.reward)} on good places`,
  }));
  const title = h("b", {}, `Prototype ${prototype}`, name && [", ", named(name)]);
  const pictures = views.map((view) => figure(view.caption, zoomable(shot(view), view.alt, views)));
  return h("section.card.stack", {}, h("p.line", {}, title, h("span.soft", {}, label)), h("div.pair", {}, pictures));
}

page(
  DATA.name,
  warnings.map((warning) => h("p.note", {}, warning)),
  headline(),
  whatChanged(),
  whatNext(),
  table(),
  DATA.examples.length > 0 && [
    h("h2.small", {}, "The changed prototypes that were worst before"),
    heatSwitch(),
    h("div.gallery.broad", {}, DATA.examples.map(example)),
  ],
);
