// The atlas: a list of every prototype.
import { addressOf } from "./address.js";
import { flag, h, named } from "./dom.js";
import { fateOf, following, handOver, isMarked, nameOf } from "./edits.js";
import { fixed, listing, plural, whole } from "./format.js";
import { browsable, card } from "./list.js";
import { DATA, page } from "./page.js";
import { closeUp } from "./picture.js";
import { classesOf, prototypeView, unchecked } from "./prototype.js";

const { prototypes, classes } = DATA;
const { surveyed, trained_on: trainedOn, training_set: trainingSet } = DATA.photos;
const isTwin = (prototype) => prototype.twin !== null;
const isStray = (prototype) => prototype.stray;
const isFlagged = (prototype) => isTwin(prototype) || isStray(prototype);
const labelsOf = (prototype) => classesOf(prototype).map((kind) => kind.label);
const weightOf = ({ weights }) => (weights.length ? Math.max(...weights.map(([, weight]) => weight)) : 0);

/** What to call the photos that were surveyed, and a caution unless they are the whole training set. */
function provenance() {
  const given = `the ${plural(surveyed, "photo")} given`;
  if (trainedOn === null)
    return [given, "This model came without a record of its training photos, so these may be others."];
  if (trainedOn === 0)
    return [given, "None of them is among the model's training photos, so this is not how it behaves on those."];
  if (trainedOn < trainingSet) {
    return [
      `${whole(trainedOn)} of the ${whole(trainingSet)} training photos`,
      "That is only part of the training set, and the whole may give other matches and flags.",
    ];
  }
  return [`the ${plural(surveyed, "training photo")}`];
}
const [photosAre, caution] = provenance();

function overview() {
  const count = (test) => prototypes.filter(test).length;
  const flagged = count(isFlagged);
  const link = h(
    "a",
    { href: addressOf({ show: "flagged" }, {}) },
    `${whole(flagged)} of ${plural(prototypes.length, "prototype")}`,
  );
  const absent = classes.filter((kind) => !kind.photos).map((kind) => kind.label);
  return h(
    "section.card.stack.tight",
    {},
    h("h2", {}, flagged ? [link, flagged === 1 ? " is flagged." : " are flagged."] : "No prototype is flagged."),
    h(
      "p",
      {},
      `Duplicates: ${whole(count(isTwin))}. Firing on other classes: ${whole(count(isStray))}. Matches and flags come from ${photosAre}.`,
    ),
    caution &&
      h(
        "p.note",
        {},
        caution,
        absent.length > 0 &&
          ` There is no photo of ${listing(absent)}, so ${plural(count(unchecked), "prototype")} could not be checked.`,
        absent.length === classes.length - 1 && " Photos of one class cannot show what fires on others.",
      ),
  );
}

function entry(prototype) {
  const { index, twin, source, nearest } = prototype;
  const view = source ?? nearest[0];
  const flags = [
    isTwin(prototype) && `duplicate of ${twin}`,
    isStray(prototype) && "fires on other classes",
    unchecked(prototype) && "not checked",
  ];
  const title = following(h("span"), () =>
    nameOf(prototype) ? [`${index}: `, named(nameOf(prototype))] : `Prototype ${index}`,
  );
  const detail = [title, h("br"), `weight ${fixed(weightOf(prototype))}`];
  const fate = following(h("span"), () => fateOf(prototype) !== "keep" && flag(`to ${fateOf(prototype)}`));
  return card(view && closeUp({ ...view, box: null, alt: "" }, true), listing(labelsOf(prototype)), detail, [
    flags.filter(Boolean).map(flag),
    fate,
  ]);
}

const ofClass = ({ label }) => ({ key: label, title: label, test: (prototype) => labelsOf(prototype).includes(label) });
page(
  DATA.model.name,
  browsable(prototypes, {
    what: "prototype",
    above: [overview(), handOver()],
    filters: [
      {
        key: "show",
        title: "Show",
        options: [
          { title: "All prototypes" },
          { key: "flagged", title: "Flagged", test: isFlagged },
          { key: "duplicate", title: "Duplicates", test: isTwin },
          { key: "stray", title: "Firing on other classes", test: isStray },
          { key: "marked", title: "Marked for editing", test: isMarked },
        ],
      },
      { key: "class", title: "Class", options: [{ title: "Any" }, ...classes.map(ofClass)] },
    ],
    sorts: [
      { title: "By number" },
      { key: "weight", title: "Heaviest first", compare: (a, b) => weightOf(b) - weightOf(a) },
    ],
    key: (prototype) => prototype.index,
    text: (prototype) =>
      `prototype ${prototype.index} ${prototype.name} ${labelsOf(prototype).join(" ")} ${prototype.source?.name ?? ""}`,
    entry,
    view: (prototype) => prototypeView(prototype, photosAre),
  }),
);
