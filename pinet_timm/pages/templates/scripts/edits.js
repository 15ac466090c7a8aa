// The drops and names that a reader marks in the atlas, and the file that hands them to `pinet edit`.
import { fill, h } from "./dom.js";
import { plural } from "./format.js";
import { DATA } from "./page.js";

const { key, format_version: version, longest_name: longestName } = DATA.edits;
const STORE = `pinet-edits-${key}`;
const FATES = { keep: "Keep it", drop: "Drop it", forbid: "Drop it, and forbid its look" };
const watchers = [];

// A browser may refuse storage to a local file. The marks then last until the page is closed.
function stored() {
  try {
    return JSON.parse(localStorage.getItem(STORE)) ?? {};
  } catch {
    return {};
  }
}
const marks = stored();

function mark(index, change) {
  marks[index] = { ...marks[index], ...change };
  try {
    localStorage.setItem(STORE, JSON.stringify(marks));
  } catch {}
  for (const watcher of watchers) watcher();
}

export const fateOf = ({ index }) => marks[index]?.fate ?? "keep";
export const nameOf = ({ index, name }) => marks[index]?.name ?? name;
const isRenamed = (prototype) => nameOf(prototype).trim() !== prototype.name;
export const isMarked = (prototype) => fateOf(prototype) !== "keep" || isRenamed(prototype);

/** A node that `draw` fills now and after every change to the marks. */
export function following(node, draw) {
  const redraw = () => fill(node, draw());
  watchers.push(redraw);
  redraw();
  return node;
}

function editsFile() {
  const indices = (test) => DATA.prototypes.filter(test).map(({ index }) => index);
  return {
    format_version: version,
    model: key,
    drop: indices((prototype) => fateOf(prototype) !== "keep"),
    forbid: indices((prototype) => fateOf(prototype) === "forbid"),
    names: Object.fromEntries(DATA.prototypes.filter(isRenamed).map((one) => [one.index, nameOf(one)])),
  };
}

/** What has been marked so far, and the link that saves it. */
export const handOver = () =>
  following(h("section.card.stack.tight.control"), () => {
    const file = editsFile();
    const [drops, names] = [file.drop.length, Object.keys(file.names).length];
    if (!drops && !names) return h("p", {}, "Open a prototype to name it, or to mark it for dropping.");
    const href = `data:application/json,${encodeURIComponent(JSON.stringify(file, null, 1))}`;
    return [
      h(
        "p.line",
        {},
        h("b", {}, `Marked: ${plural(drops, "drop")} and ${plural(names, "name")}.`),
        h("a.plain", { href, download: "edits.json" }, "Save edits.json"),
      ),
      h("p.soft", {}, "To make the changes: ", h("code", {}, "pinet edit MODEL DATA --edits edits.json --output NEW")),
    ];
  });

/** The fields for one prototype. */
export function editor(prototype) {
  const { index } = prototype;
  const name = h("input.plain", {
    id: `name-${index}`,
    type: "text",
    dir: "auto",
    maxlength: longestName,
    value: nameOf(prototype),
    oninput: () => mark(index, { name: name.value }),
  });
  const options = Object.entries(FATES).map(([value, words]) => h("option", { value }, words));
  const fate = h("select", { id: `fate-${index}`, onchange: () => mark(index, { fate: fate.value }) }, options);
  fate.value = fateOf(prototype);
  const field = (title, input) => h("div", {}, h("label.soft", { for: input.id }, title), input);
  // The arrow keys belong to these fields, and must not turn to another prototype.
  const keepKeys = (event) => event.key !== "Escape" && event.stopPropagation();
  return h("div.controls.control", { onkeydown: keepKeys }, field("Name", name), field("What to do", fate));
}
