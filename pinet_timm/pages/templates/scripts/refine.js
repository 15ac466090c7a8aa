// The refinement page: the figures of each stage, and prototypes before and after.
import { figure, h } from "./dom.js";
import { fixed, percent, plural } from "./format.js";
import { heatSwitch } from "./heat.js";
import { DATA, page } from "./page.js";
import { shot } from "./picture.js";
import { zoomable } from "./zoom.js";

const FIGURES = {
  accuracy: "Accuracy, %",
  mean_reward: "Mean reward, %",
  activation_precision: "Activation precision, %",
  distinct: "Distinct places",
};
const stages = Object.entries(DATA.stages);
const { ratings, simulated, pair_accuracy: pairAccuracy } = DATA.reward;

const rows = Object.entries(FIGURES)
  .filter(([key]) => key in stages[0][1])
  .map(([key, title]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, title),
      stages.map(([, figures]) => h("td", {}, fixed(figures[key], 1))),
    ),
  );

function change({ prototype, label, action, picture, before, after }) {
  const views = Object.entries({ Before: before, After: after }).map(([when, marks]) => ({
    ...marks,
    picture,
    alt: `Prototype ${prototype} ${when.toLowerCase()} repair`,
    caption: `${when}: reward ${percent(marks.reward)}`,
  }));
  return h(
    "section.card.stack",
    {},
    h("p.line", {}, h("b", {}, `Prototype ${prototype}`), h("span.soft", {}, `${label} · ${action}`)),
    h(
      "div.pair",
      {},
      views.map((view) => figure(view.caption, zoomable(shot(view), view.alt, views))),
    ),
  );
}

page(
  DATA.name,
  h(
    "section.card.stack",
    {},
    h("h2.small", {}, `At each stage, on ${DATA.photos}`),
    h(
      "div.scroll",
      { tabindex: 0 },
      h(
        "table",
        {},
        h(
          "tr",
          {},
          h("td"),
          stages.map(([name]) => h("th", { scope: "col" }, name)),
        ),
        rows,
      ),
    ),
    h(
      "p.soft",
      {},
      ratings ? `The reward model learnt from ${plural(ratings, "rating")}` : "The reward model was reused",
      simulated > 0 && ` (${simulated} of them simulated)`,
      pairAccuracy !== undefined &&
        `, and orders ${fixed(pairAccuracy, 1)}% of unequal pairs from held-out photos as they were rated`,
      `. ${DATA.counts.reweighed} prototypes were reweighed and ${DATA.counts.reselected} reselected.`,
    ),
  ),
  DATA.changes.length > 0 && [
    h("h2.small", {}, "The prototypes that had the lowest reward"),
    heatSwitch(),
    h("div.gallery.broad", {}, DATA.changes.map(change)),
  ],
);
