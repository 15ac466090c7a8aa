// The page of `evaluate` and `crossval`: the figures, and under them the photos, with the surest errors first.
import { why, whyNot } from "./answer.js";
import { classTable, confusionMatrix } from "./confusion.js";
import { allCurves } from "./curves.js";
import { flag, h, named } from "./dom.js";
import { glossary, odds, outlined, thumbnail } from "./evidence.js";
import { plural, whole } from "./format.js";
import { evidenceFigures, headline } from "./headline.js";
import { browsable, card } from "./list.js";
import { DATA, page } from "./page.js";
import { isWide } from "./picture.js";

const { photos, classes, figures, ensemble } = DATA;
const isWrong = (photo) => photo.truth !== photo.answer;
const needsPerson = (photo) => photo.review.length > 0;
const sureness = (photo) => photo.cases[0].probability;
const truthOf = (photo) => classes[photo.truth].name;

function verdict(photo) {
  const [given] = photo.cases;
  return h(
    isWide(photo) ? "section.card.verdict.wide" : "section.card.verdict",
    {},
    h(
      "div.stack",
      {},
      h("p.soft", {}, named(photo.name), photo.fold > 0 && ` · fold ${photo.fold}`),
      h(
        "h2",
        {},
        isWrong(photo) ? ["Wrong: this is ", h("strong", {}, named(truthOf(photo))), ", but the"] : "Right: the",
        " model answers ",
        h("strong", {}, named(given.label)),
        `, with a probability of ${given.percent}.`,
      ),
      h("p", {}, needsPerson(photo) ? ["It goes to a person: ", photo.review.map(flag)] : "It passes without review."),
      ensemble > 1 &&
        h("p.note.calm", {}, `The answer is that of ${ensemble} models. The evidence is the first one's.`),
      photo.cases.map(odds),
    ),
    outlined(photo, given),
  );
}

const classMenu = (key, title) => ({
  key,
  title,
  options: [
    { title: "Any" },
    ...classes.map(({ name }, label) => ({ key: name, title: name, test: (photo) => photo[key] === label })),
  ],
});

const views = [
  photos.some(isWrong) && { key: "errors", title: "Errors", test: isWrong },
  { key: "all", title: "All photos" },
  { key: "missed", title: "Errors that pass", test: (photo) => isWrong(photo) && !needsPerson(photo) },
  { key: "review", title: "Need a person", test: needsPerson },
];
const leftOut =
  photos.length < figures.photos &&
  h(
    "p.soft",
    {},
    `This page holds ${whole(photos.length)} of the ${plural(figures.photos, "photo")}: the surest of each cell of `,
    "the matrix, errors first, and then further errors. predictions.csv lists them all.",
  );

const list = browsable(photos, {
  what: "photo",
  above: [
    headline(),
    classTable(),
    confusionMatrix(),
    allCurves(),
    evidenceFigures(),
    h("div.photos-title", {}, h("h3", {}, "The photos"), leftOut),
  ],
  filters: [
    { key: "show", title: "Show", options: views.filter(Boolean) },
    classMenu("truth", "True class"),
    classMenu("answer", "Answer"),
  ],
  sorts: [
    { title: "Surest errors first", compare: (a, b) => isWrong(b) - isWrong(a) || sureness(b) - sureness(a) },
    { key: "doubt", title: "Most doubt first", compare: (a, b) => sureness(a) - sureness(b) },
  ],
  key: (_, place) => place + 1,
  text: (photo) => `${photo.name} ${truthOf(photo)} ${photo.cases[0].label}`,
  entry(photo) {
    const { label, percent } = photo.cases[0];
    const detail = isWrong(photo) ? [`${percent}, but is `, named(truthOf(photo))] : `${percent}, right`;
    return card(
      thumbnail(photo),
      label,
      [detail, h("span.folder", {}, h("br"), named(photo.name))],
      photo.review.map(flag),
    );
  },
  view: (photo) => [verdict(photo), why(photo), photo.cases.length > 1 && whyNot(photo, isWrong(photo)), glossary()],
});

page(DATA.model.name, list);
