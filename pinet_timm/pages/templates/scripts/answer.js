// One photo's explanation: the answer, why, and why not the runner-up.
import { h, named } from "./dom.js";
import { glossary, ledger, odds, outlined } from "./evidence.js";
import { fixed, percent, points } from "./format.js";
import { heatSwitch } from "./heat.js";
import { DATA } from "./page.js";
import { isWide } from "./picture.js";

export const CANNOT_TELL =
  "This model has no threshold for unfamiliar photos, so it cannot tell whether a photo is unlike those it knows.";

function warnings({ review, match }) {
  const note = (title, ...words) => h("p.note", {}, h("b", {}, title), " ", words);
  return [
    review.includes("unfamiliar") &&
      note(
        "Unfamiliar photo.",
        `It is unlike the photos that the model knows: its match is ${fixed(match)}, where nearly all of those `,
        `reach ${fixed(DATA.model.threshold)}. The answer may mean little.`,
      ),
    review.includes("doubtful") && note("Doubtful.", `A person should check it, since ${DATA.doubtful_means}.`),
    // A photo that is flagged goes to a person anyway. One that passes rests on the calibration.
    !review.length && DATA.caveats.map((caveat) => h("p.soft", {}, caveat)),
    DATA.model.threshold === null && h("p.soft", {}, CANNOT_TELL),
  ];
}

function verdict(photo) {
  const [winner] = photo.cases;
  return h(
    isWide(photo) ? "section.card.verdict.wide" : "section.card.verdict",
    {},
    h(
      "div.stack",
      {},
      h("p.soft", {}, named(photo.name)),
      h(
        "h2",
        {},
        "The model's answer is ",
        h("strong", {}, named(winner.label)),
        `, with a probability of ${winner.percent}.`,
      ),
      warnings(photo),
      photo.cases.map(odds),
    ),
    outlined(photo, winner),
  );
}

export function why(photo) {
  const [winner] = photo.cases;
  const { lead, count, rows } = winner;
  const what = DATA.model.projected ? "parts of its training photos" : "patterns that it has learned";
  const mixed = rows.some((row) => row.points < 0);
  return h(
    "section.card.stack",
    {},
    h("div.line.spread", {}, h("h3", {}, "Why ", named(winner.label), "?"), heatSwitch()),
    h(
      "p",
      {},
      `The model compares the photo with prototypes, which are ${what}. `,
      "Each comparison gives a class points or takes some away, and the class with the most points wins. ",
      lead.length < count &&
        `These ${lead.length} of ${count} pieces of evidence make up ${percent(winner.lead_share)} of `,
      lead.length < count && (mixed ? "all its points, for and against." : "its points."),
      !rows.some((row) => row.points > 0) &&
        winner.points <= 0 &&
        " No large piece speaks for it: it wins because the others do worse.",
    ),
    ledger(photo, winner, true),
  );
}

/** The second case, which is the runner-up unless it `isTruth`. */
export function whyNot(photo, isTruth = false) {
  const [winner, rival] = photo.cases;
  const gap = winner.points - rival.points;
  const [best, worst] = rival.lead.map((place) => rival.rows[place]);
  return h(
    "section.card.stack",
    {},
    h("h3", {}, "Why not ", named(rival.label), "?"),
    h(
      "p",
      {},
      isTruth ? "It is the true class, and gets" : "It comes second, with",
      ` ${points(rival.points)} points: ${gap ? `${points(Math.abs(gap))} ${gap > 0 ? "fewer" : "more"}` : "all but a tie"}. `,
      worst && (best.points > 0 ? "Here is its best evidence, and " : "Here is what hurts it least, and "),
      worst && (worst.points < 0 ? "what counts most against it." : "its weakest match."),
    ),
    ledger(photo, rival, false),
  );
}

export const answer = (photo) => [verdict(photo), why(photo), photo.cases.length > 1 && whyNot(photo), glossary()];
