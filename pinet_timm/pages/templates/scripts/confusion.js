// Each class's figures and the confusion matrix. Their links set the filters of the list of photos.
import { addressOf } from "./address.js";
import { h, named, svg } from "./dom.js";
import { plural, rate, span, whole } from "./format.js";
import { DATA } from "./page.js";

const { classes, cells, weakest } = DATA;
const [MOST_IN_A_TABLE, FIRST_ROWS] = [20, 10];

/** The address of the list of photos of the class `truth`, or of those of them that got `answer`. */
export const photosOf = (truth, answer) =>
  addressOf({ show: "all", truth: classes[truth].name, answer: classes[answer]?.name, at: "list" }, {});

const inWords = ([truth, answer, count]) =>
  `${plural(count, "photo")} of ${classes[truth].name} answered as ${classes[answer].name}`;
const scrolling = (label, content) => h("div.scroll", { tabindex: 0, role: "group", "aria-label": label }, content);

/** A table that shows its first rows, and the rest on request. */
function folded(label, titles, rows, what) {
  const first = rows.length > MOST_IN_A_TABLE ? FIRST_ROWS : rows.length;
  const body = h("tbody", {}, rows.slice(0, first));
  const head = titles.map((title) => h("th", { scope: "col" }, title));
  const more = h("button.plain.control", {}, `Show all ${plural(rows.length, ...what)}`);
  more.onclick = () => {
    body.append(...rows.slice(first));
    more.remove();
  };
  return [
    scrolling(label, h("table.figures", {}, h("thead", {}, h("tr", {}, head)), body)),
    first < rows.length && h("div", {}, more),
  ];
}

export function classTable() {
  const tested = classes.reduce((sum, one) => sum + one.support, 0);
  const rows = weakest.map((label) => {
    const { name, support, answered, correct, intervals, ...rates } = classes[label];
    const cell = (which, count, total) =>
      rates[which] === null
        ? h("td", {}, "–")
        : h(
            "td",
            {},
            h("b", {}, rate(rates[which])),
            h("span.soft", {}, `${whole(count)} of ${whole(total)}`),
            h("span.soft", {}, span(intervals[which])),
          );
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, h("a", { href: photosOf(label) }, named(name))),
      cell("sensitivity", correct, support),
      cell("specificity", tested - support - (answered - correct), tested - support),
      cell("precision", correct, answered),
    );
  });
  return h(
    "section.card.stack.tight",
    {},
    h("h3", {}, "Each class, weakest first"),
    h(
      "p.soft",
      {},
      "Sensitivity: its photos that were found. Specificity: other photos that were not taken for it. ",
      "Precision: how often this answer was right. Each has its count and its 95% interval.",
    ),
    folded("Classes", ["Class", "Sensitivity", "Specificity", "Precision"], rows, ["class", "classes"]),
  );
}

function matrixTable() {
  const counts = new Map(cells.map((cell) => [`${cell[0]},${cell[1]}`, cell]));
  const cell = (truth, answer) => {
    const found = counts.get(`${truth},${answer}`);
    if (!found) return h("td.soft", {}, "·");
    const style = `--share:${Math.round(12 + (33 * found[2]) / classes[truth].support)}%`;
    const link = h("a", { href: photosOf(truth, answer), "aria-label": inWords(found) }, whole(found[2]));
    return h(truth === answer ? "td.right" : "td.wrong", { style, title: inWords(found) }, link);
  };
  const title = (scope, { name }) => h("th", { scope, title: name }, h("span", {}, named(name)));
  const head = h(
    "tr",
    {},
    h("td"),
    classes.map((one) => title("col", one)),
  );
  const rows = classes.map((one, truth) =>
    h(
      "tr",
      {},
      title("row", one),
      classes.map((_, answer) => cell(truth, answer)),
    ),
  );
  const turned = classes.length > 3 || classes.some(({ name }) => name.length > 10);
  return scrolling(
    "Confusion matrix",
    h(turned ? "table.matrix.turned" : "table.matrix", {}, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

// Its cells are too small for fingers and too many for a keyboard, so the tables beside it link to the same photos.
function matrixPicture() {
  const marks = cells.map(([truth, answer, count]) =>
    svg(
      "a",
      { href: photosOf(truth, answer), tabindex: -1 },
      svg("title", {}, inWords([truth, answer, count])),
      svg(truth === answer ? "rect.right" : "rect.wrong", {
        x: answer,
        y: truth,
        width: 1,
        height: 1,
        opacity: 0.5 + (0.5 * count) / classes[truth].support,
      }),
    ),
  );
  const mixUps = cells.filter(([truth, answer]) => truth !== answer).sort((a, b) => b[2] - a[2]);
  const rows = mixUps.map(([truth, answer, count]) =>
    h(
      "tr",
      {},
      h("td", {}, named(classes[truth].name), h("span.soft", {}, "taken for ", named(classes[answer].name))),
      h("td", {}, h("a", { href: photosOf(truth, answer) }, `${whole(count)} of ${whole(classes[truth].support)}`)),
    ),
  );
  return h(
    "div.halves",
    {},
    svg("svg.matrix", { viewBox: `0 0 ${classes.length} ${classes.length}`, "aria-hidden": true }, marks),
    rows.length > 0 && h("div.stack.tight", {}, folded("Mix-ups", ["Commonest mix-ups", "Photos"], rows, ["mix-up"])),
  );
}

export const confusionMatrix = () =>
  h(
    "section.card.stack.tight",
    {},
    h("h3", {}, "What is taken for what"),
    h(
      "p.soft",
      {},
      "Rows are the true classes, and columns the model's answers. ",
      h("span.control", {}, "Select a cell to see its photos."),
    ),
    classes.length > MOST_IN_A_TABLE ? matrixPicture() : matrixTable(),
  );
