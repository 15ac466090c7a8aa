// The explanation page: a list of photos, or the only one.
import { addressOf } from "./address.js";
import { answer, CANNOT_TELL } from "./answer.js";
import { flag, h, named } from "./dom.js";
import { thumbnail } from "./evidence.js";
import { plural, whole } from "./format.js";
import { browsable, card } from "./list.js";
import { DATA, page } from "./page.js";

const { photos, unreadable, model } = DATA;
const canTell = model.threshold !== null;
const winner = (photo) => photo.cases[0];
const needsPerson = (photo) => photo.review.length > 0;
const flaggedAs = (reason) => (photo) => photo.review.includes(reason);
const labels = [...new Set(photos.map((photo) => winner(photo).label))].sort(
  new Intl.Collator("en", { numeric: true }).compare,
);

function overview() {
  const count = (test) => photos.filter(test).length;
  const flagged = count(needsPerson);
  const link = h(
    "a",
    { href: addressOf({ show: "review", sort: "doubt" }, {}) },
    `${whole(flagged)} of ${plural(photos.length, "photo")}`,
  );
  return h(
    "section.card.stack.tight",
    {},
    h(
      "h2",
      {},
      flagged
        ? [link, flagged === 1 ? " needs a person." : " need a person."]
        : canTell
          ? "No photo is flagged."
          : "No photo is doubtful.",
    ),
    h(
      "p",
      {},
      `${whole(count(flaggedAs("doubtful")))} doubtful: ${DATA.doubtful_means}, `,
      `the bar for at most ${DATA.max_error} errors among the photos that pass. `,
      canTell && `${whole(count(flaggedAs("unfamiliar")))} unfamiliar: unlike the photos that the model knows.`,
    ),
    !canTell && h("p.note", {}, CANNOT_TELL),
    DATA.caveats.map((caveat) => h("p.soft", {}, caveat)),
  );
}

function unreadableFiles() {
  const one = unreadable.length === 1;
  return h(
    "details.note.unreadable",
    { open: unreadable.length <= 10 ? "" : undefined },
    h(
      "summary",
      {},
      h("b", {}, `${plural(unreadable.length, "file")} could not be read, and ${one ? "has" : "have"} no answer`),
    ),
    h(
      "ul",
      {},
      unreadable.map(({ image, error }) => h("li", {}, named(image), `: ${error}`)),
    ),
  );
}

const list = () =>
  browsable(photos, {
    what: "photo",
    above: [overview(), unreadable.length > 0 && unreadableFiles()],
    filters: [
      {
        key: "show",
        title: "Show",
        options: [
          { title: "All photos" },
          { key: "review", title: "Need a person", test: needsPerson },
          { key: "doubtful", title: "Doubtful", test: flaggedAs("doubtful") },
          canTell && { key: "unfamiliar", title: "Unfamiliar", test: flaggedAs("unfamiliar") },
        ].filter(Boolean),
      },
      {
        key: "answer",
        title: "Answer",
        options: [
          { title: "Any" },
          ...labels.map((label) => ({ key: label, title: label, test: (photo) => winner(photo).label === label })),
        ],
      },
    ],
    sorts: [
      { title: "As given" },
      {
        key: "doubt",
        title: "Most doubt first",
        compare: (a, b) => needsPerson(b) - needsPerson(a) || winner(a).probability - winner(b).probability,
      },
      {
        key: "sure",
        title: "Surest first",
        compare: (a, b) => needsPerson(a) - needsPerson(b) || winner(b).probability - winner(a).probability,
      },
    ],
    key: (_, place) => place + 1,
    text: (photo) => `${photo.name} ${winner(photo).label}`,
    entry(photo) {
      const { label, percent } = winner(photo);
      const cut = photo.name.lastIndexOf("/") + 1;
      const name = h(
        "bdi",
        { title: photo.name },
        h("span.folder", {}, photo.name.slice(0, cut)),
        photo.name.slice(cut),
      );
      return card(thumbnail(photo), label, [percent, h("br"), name], photo.review.map(flag));
    },
    view: answer,
  });

function content() {
  if (!photos.length) return unreadableFiles();
  return photos.length + unreadable.length > 1 ? list() : h("article.stack", {}, answer(photos[0]));
}

page(model.name, content());
addEventListener("beforeprint", () => document.querySelector(".unreadable")?.setAttribute("open", ""));
