// What an evaluation found, in sentences: the answers first, and then the evidence.
import { addressOf } from "./address.js";
import { photosOf } from "./confusion.js";
import { bar, h, named } from "./dom.js";
import { fixed, plural, rate, span, whole } from "./format.js";
import { DATA } from "./page.js";

const { figures, classes, weakest, findings } = DATA;
const { intervals, counts } = figures;
const countOf = (name) => Math.round((figures[name] * counts[name]) / 100);
const listOf = (show, ...words) => h("a", { href: addressOf({ show, at: "list" }, {}) }, words);

const tile = (title, value, alarming, ...words) =>
  h(alarming ? "div.tile.note" : "div.tile", {}, h("h3", {}, title), h("b.big", {}, value), h("p", {}, words));

function worstClass() {
  const { name, correct, support, sensitivity, intervals: own } = classes[weakest[0]];
  return tile(
    "Weakest class",
    rate(sensitivity),
    sensitivity < Math.max(50, figures.accuracy - 10),
    h("a", { href: photosOf(weakest[0]) }, named(name)),
    `: ${whole(correct)} of ${whole(support)} found, ${whole(support - correct)} missed. `,
    `The true rate may be ${span(own.sensitivity)}.`,
  );
}

function onTarget() {
  if (figures.on_target === undefined) return false;
  return tile(
    "Evidence on target",
    rate(figures.on_target),
    intervals.on_target[0] <= figures.on_target_chance,
    `Chance gives ${rate(figures.on_target_chance)}. `,
    `Over ${plural(counts.on_target, "correct answer")} with something marked; ${span(intervals.on_target)}.`,
  );
}

function review() {
  const passed = figures.error_when_passed !== undefined;
  return tile(
    "Needs review",
    rate(figures.needs_review),
    passed && figures.error_when_passed > figures.max_error,
    listOf("review", plural(countOf("needs_review"), "photo")),
    passed && [
      `. Of the other ${whole(counts.error_when_passed)}, `,
      listOf("missed", `${whole(countOf("error_when_passed"))} wrong`),
      `: ${rate(figures.error_when_passed)} (${span(intervals.error_when_passed)}), `,
      `against an aim of ${figures.max_error}%`,
    ],
    ".",
  );
}

export function headline() {
  const commonest = Math.max(...classes.map((one) => one.support));
  const folds = Object.values(figures.by_fold ?? {}).map(({ accuracy }) => rate(accuracy));
  const untested = classes.length - weakest.length;
  return h(
    "section.card.stack",
    {},
    h(
      "h2",
      {},
      `Right on ${whole(countOf("accuracy"))} of ${plural(figures.photos, "photo")}: `,
      h("strong", {}, rate(figures.accuracy)),
      `, with a 95% interval of ${span(intervals.accuracy)}.`,
    ),
    h(
      "p",
      {},
      figures.accuracy < 100 && [listOf("errors", "See the errors"), ". "],
      `Always giving the commonest class would score ${rate((100 * commonest) / figures.photos)}. `,
      `With every class counting the same, the model scores ${rate(figures.balanced_accuracy)} `,
      `(${span(intervals.balanced_accuracy)}). `,
      figures.cases < figures.photos &&
        `Groups and copies make these photos ${plural(figures.cases, "separate case")}, as the intervals allow for. `,
      folds.length > 0 &&
        `Each photo was answered by a model that had not seen it. The folds score ${folds.join(", ")}.`,
    ),
    h("div.tiles", {}, worstClass(), onTarget(), review()),
    figures.left_out > 0 &&
      h(
        "p.soft",
        {},
        `${plural(figures.left_out, "further test photo")} could not be scored: seen in training, a copy or relative of such a photo, or unreadable.`,
      ),
    untested > 0 && h("p.note", {}, `${plural(untested, "class has", "classes have")} no test photos.`),
    DATA.caveats.map((caveat) => h("p.note", {}, caveat)),
  );
}

export function evidenceFigures() {
  const gauge = (title, value) => [h("span.soft", {}, title), bar(value, 100), h("span", {}, `${fixed(value, 0)}%`)];
  const rows = findings.map(({ name, title, sentence, value, chance }) =>
    h(
      "div.finding",
      {},
      h("p", {}, h("b", { title: name }, `${title}. `), sentence),
      h("div.gauges", {}, gauge("Model", value), gauge("Chance", chance)),
    ),
  );
  const missing = (name, words) => figures[name] === undefined && h("p.soft", {}, words);
  return h(
    "section.card.stack.tight",
    {},
    h("h3", {}, "Can the evidence be trusted?"),
    h("p.soft", {}, "A peak is where a prototype matches a photo best, and a box is the outline around it."),
    h("div", {}, rows),
    missing("on_target", "No correct answer has a mask or box to tell whether its evidence is in the right place."),
  );
}
