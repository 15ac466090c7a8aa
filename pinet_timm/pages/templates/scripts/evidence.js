// A class's evidence as rows that add up to its points. The data comes from pages/cases.py.
import { bar, figure, fill, flag, h, named } from "./dom.js";
import { fixed, listing, plural, points, signedPoints } from "./format.js";
import { DATA } from "./page.js";
import { closeUp, isWide, shot } from "./picture.js";
import { zoomable } from "./zoom.js";

function pictures(photo, row) {
  const { source } = DATA.prototypes[row.key];
  const here = {
    ...row,
    picture: photo.picture,
    alt: `The best match to prototype ${row.prototype}`,
    caption: "This photo",
  };
  const there = source && {
    ...source,
    alt: `The training patch of prototype ${row.prototype}`,
    caption: ["Training photo ", named(source.name), ", as the model saw it"],
  };
  const cell = (caption, content) => h("span.cell", {}, content, h("span.caption", {}, caption));
  const cells = [
    cell("This photo", shot(here)),
    cell(row.similarity < 0 ? "Its closest part" : "This part", closeUp(here)),
    there && [cell("The prototype", closeUp(there)), cell("Its training photo", shot(there))],
  ];
  return zoomable(h("span.pictures", {}, cells), row.finding, [here, there].filter(Boolean));
}

function details(which, row) {
  const { classes, name, usual, source } = DATA.prototypes[row.key];
  const { trials } = DATA.noise;
  const stayed = Math.round(row.stability * trials);
  const match = Number(row.similarity.toFixed(2)) + Number(usual.toFixed(2)); // so that the sum on the page holds
  const foreign = classes.length > 1 || (classes.length === 1 && classes[0] !== which.label);
  return [
    foreign && [classes.length > 1 ? "Shared by " : "A prototype of ", named(listing(classes))],
    `Similarity ${fixed(row.similarity)} × weight ${fixed(row.weight)}`,
    usual !== 0 && `Match ${fixed(match)}, less the usual ${fixed(usual)}`,
    // A part that the photo lacks has no place to stay in.
    row.similarity >= 0 &&
      row.stability !== null && [
        2 * stayed < trials && [flag("unsteady"), " "],
        `Stays put in ${stayed} of ${trials} noisy copies`,
      ],
    (name || source?.name) && [
      name ? `Prototype ${row.prototype}` : "Prototype",
      source?.name && [" from ", named(source.name)],
    ],
  ].map((line) => line && h("p.soft", {}, line));
}

function evidenceRow(photo, which, row, number, largest) {
  const against = row.points < 0;
  return h(
    isWide(photo) ? "div.row.wide" : "div.row",
    {},
    h(
      "div.words",
      {},
      h("h4", {}, number && h("span.rank", {}, number), row.finding),
      h(
        against ? "p.gain.against" : "p.gain",
        {},
        h("b.points", {}, signedPoints(row.points)),
        against ? ", counts against" : " points",
      ),
      bar(row.points, largest),
      details(which, row),
    ),
    pictures(photo, row),
  );
}

/** The leading rows of the case `which`, one remainder for the rest, and their sum. Bars are scaled across cases. */
export function ledger(photo, which, numbered) {
  const largest = Math.max(...photo.cases.flatMap(({ rows }) => rows.map((row) => Math.abs(row.points))));
  const lead = which.lead.map((place) => which.rows[place]);
  const more = which.rows.filter((row) => !lead.includes(row));
  const [rows, rest] = [h("div"), h("p.total")];
  const toggle = h("button.plain.control", { onclick: () => show(toggle.ariaExpanded !== "true") });

  function show(all) {
    const shown = all ? [...lead, ...more] : lead;
    const folded = which.count - shown.length;
    const remainder = shown.reduce((left, row) => left - row.points, which.points);
    fill(
      rows,
      shown.map((row, i) => evidenceRow(photo, which, row, numbered && i < lead.length && i + 1, largest)),
    );
    fill(rest, h("span", {}, plural(folded, "more piece")), h("span.points", {}, signedPoints(remainder)));
    rest.hidden = !folded;
    toggle.ariaExpanded = String(all);
    fill(toggle, all ? "Show fewer" : `Show ${more.length} more`);
  }
  show(false);
  const total = h("p.total", {}, h("b", {}, "Points for ", named(which.label)), h("b.score", {}, points(which.points)));
  return h(
    "div.ledger",
    {},
    rows,
    h("div.sums", {}, h("div", {}, more.length > 0 && toggle), h("div", {}, rest, total)),
  );
}

/** The photo, large, with the leading evidence of `which` outlined and numbered. */
export function outlined(photo, which) {
  const view = {
    picture: photo.picture,
    outlines: which.outlines,
    alt: `${photo.name}, with its main evidence outlined`,
  };
  return figure(
    h("span.control", {}, "Select any picture to enlarge it."),
    zoomable(shot(view), photo.name, [{ ...view, caption: "This photo" }]),
  );
}

/** The photo for a card, with the strongest evidence for its answer outlined. */
export const thumbnail = ({ picture, cases }) =>
  shot({ picture, box: cases[0].rows.find((row) => row.points > 0)?.box, alt: "" }, true);

/** A case's probability, as a bar. */
export const odds = ({ label, percent, probability }) =>
  h("div.odds", {}, h("span", {}, named(label)), h("span", {}, percent), bar(probability, 1));

/** What the rows' terms mean. */
export function glossary() {
  const usual = Object.values(DATA.prototypes).some((prototype) => prototype.usual !== 0);
  return h(
    "p.soft.glossary",
    {},
    "A piece's points are its similarity times its weight, and a class's points are their sum and nothing else. ",
    "Similarity is how well the photo's best part matches the prototype",
    usual ? ", less what is usual in other classes, so a missing part counts against. " : ". ",
    "The outline marks that part, though what lies around it can count too. ",
    `It stays put if noise moves it by less than ${DATA.noise.within}% of the picture.`,
  );
}
