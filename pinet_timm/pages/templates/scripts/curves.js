// The three curves of an evaluation. The points come from evaluation/curves.py.
import { chart, key } from "./chart.js";
import { h, named } from "./dom.js";
import { fixed, plural, rate, span } from "./format.js";
import { DATA } from "./page.js";

const { figures, classes, curves } = DATA;
const DIAGONAL = [0, 100].map((end) => [end, end]);

const panel = (title, drawing, words, ...legend) =>
  h("figure.stack.tight", {}, h("h3", {}, title), drawing, h("p", {}, words), legend && h("div", {}, legend));

function roc() {
  const style = (place) => `series-${place + (curves.mean_roc ? 1 : 0)}`;
  const drawing = chart(
    { alt: "ROC curves", xTitle: "False alarms, %", yTitle: "Found (sensitivity), %" },
    ({ line }) => [
      line(DIAGONAL, "chance"),
      curves.roc.map(({ points }, place) => line(points, style(place))),
      curves.mean_roc && line(curves.mean_roc, "series-0"),
    ],
  );
  return panel(
    "What can be found (ROC)",
    drawing,
    `The mean area under a class's curve is ${rate(figures.auc)} (${span(figures.intervals.auc)}). Guessing gives 50%.`,
    curves.mean_roc && key("series-0", "Mean of all classes. The weakest three:"),
    curves.roc.map(({ label }, place) => key(style(place), named(classes[label].name), ` ${rate(classes[label].auc)}`)),
  );
}

function reliability() {
  const most = Math.max(...curves.reliability.map((bin) => bin.photos));
  const drawing = chart(
    { alt: "Reliability diagram", xTitle: "Probability of the answer, %", yTitle: "Answers that were right, %" },
    ({ line, dot }) => [
      line(DIAGONAL, "chance"),
      curves.reliability.map(({ said, right, photos, interval }) => [
        line(
          interval.map((end) => [said, end]),
          "whisker",
        ),
        dot(said, right, 2.5 + 5 * Math.sqrt(photos / most), `${rate(right)} of ${plural(photos, "photo")}`),
      ]),
    ],
  );
  return panel("Are probabilities true?", drawing, [
    `They are off by ${fixed(figures.calibration_error, 1)} points on average. On so many photos, true ones would `,
    `be off by about ${fixed(figures.calibration_error_chance, 1)}. Dots under the diagonal are too sure. `,
    "Larger dots hold more photos, and lines are 95% intervals.",
  ]);
}

function coverage() {
  const lowest = Math.min(...curves.coverage.map(([, accuracy]) => accuracy));
  const floor = Math.min(90, 10 * Math.floor(lowest / 10));
  const passed = figures.error_when_passed !== undefined;
  const target = Math.max(floor, 100 - figures.max_error);
  const drawing = chart(
    { alt: "Accuracy against coverage", xTitle: "Photos answered, surest first, %", yTitle: "Accuracy, %", floor },
    ({ line, dot }) => [
      line(
        [0, 100].map((end) => [end, target]),
        "chance",
      ),
      line([[0, curves.coverage[0][1]], ...curves.coverage], "series-0"),
      passed &&
        dot(100 - figures.needs_review, Math.max(floor, 100 - figures.error_when_passed), 5, "The photos that pass"),
    ],
  );
  return panel("What review buys", drawing, [
    "The accuracy if the model answers only its surest photos and a person takes the rest. ",
    `The dotted line is the aim of ${figures.max_error}% errors`,
    passed ? ", and the dot the photos that need no review." : ".",
  ]);
}

export const allCurves = () =>
  h("section.card.curves", {}, figures.auc !== undefined && roc(), reliability(), coverage());
