const FIGURES = {
  accuracy: "Accuracy, %",
  mean_reward: "Mean reward, %",
  activation_precision: "Activation precision, %",
  distinct: "Distinct places",
};
const stages = Object.entries(DATA.stages), { ratings, simulated, pair_accuracy: pairAccuracy } = DATA.reward;

const rows = Object.entries(FIGURES).filter(([key]) => key in stages[0][1]).map(([key, title]) =>
  h("tr", {}, h("th", { scope: "row" }, title), stages.map(([, figures]) => h("td", {}, fixed(figures[key], 1)))));

const change = ({ prototype, label, action, picture, before, after }) => h(
  "section.card.stack", {},
  h("p.line", {}, h("b", {}, `Prototype ${prototype}`), h("span.soft", {}, `${label} · ${action}`)),
  h(
    "div.pair", {},
    figure(`Before: reward ${percent(before.reward)}`, shot(picture, before, `Prototype ${prototype} before repair`)),
    figure(`After: reward ${percent(after.reward)}`, shot(picture, after, `Prototype ${prototype} after repair`)),
  ),
);

page(
  DATA.name,
  h(
    "section.card.stack", {},
    h("h3", {}, `At each stage, on ${DATA.photos}`),
    h(
      "div.scroll", { tabindex: 0 },
      h("table", {}, h("tr", {}, h("td"), stages.map(([name]) => h("th", { scope: "col" }, name))), rows),
    ),
    h(
      "p.soft", {},
      ratings ? `The reward model learnt from ${plural(ratings, "rating")}` : "The reward model was reused",
      simulated > 0 && ` (${simulated} of them simulated)`,
      pairAccuracy !== undefined && `, and orders ${fixed(pairAccuracy, 1)}% of unequal pairs from held-out photos as they were rated`,
      `. ${DATA.counts.reweighed} prototypes were reweighed and ${DATA.counts.reselected} reselected.`,
    ),
  ),
  DATA.changes.length > 0 && [
    h("h3", {}, "The prototypes that had the lowest reward"),
    heatLegend(),
    h("div.gallery", { style: "grid-template-columns:repeat(auto-fill,minmax(min(340px,100%),1fr))" }, DATA.changes.map(change)),
  ],
);
