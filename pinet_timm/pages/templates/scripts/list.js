// A list of cards with filters and a sort, each of which opens a view of its own.
import { addressOf, noteState, readState, watchState } from "./address.js";
import { fill, h } from "./dom.js";
import { controls, describe, sift } from "./filters.js";
import { plural, whole } from "./format.js";

const MOST_PRINTED = 200;

/** The content of a card: a picture, a title, a line of detail and any flags. */
export function card(picture, title, detail, flags) {
  return [
    h("span.thumb", {}, picture, h("span.flags", {}, flags)),
    h("b", { title, dir: "auto" }, title),
    h("span.soft", {}, detail),
  ];
}

function pager(shown, entry, state, what) {
  const place = shown.indexOf(entry);
  const step = (rel, words, other) =>
    place >= 0 && other && h("a.plain", { rel, href: addressOf({ open: other.key }, state) }, words);
  return h(
    "nav.line.spread.control",
    { "aria-label": "List" },
    h("a.plain", { rel: "up", href: addressOf({ open: "", at: entry.key }, state) }, `← ${plural(shown.length, what)}`),
    h(
      "span.line",
      {},
      place >= 0 && h("span.soft", {}, `${whole(place + 1)} of ${whole(shown.length)}`),
      step("prev", "Previous", shown[place - 1]),
      step("next", "Next", shown[place + 1]),
    ),
  );
}

async function printEach(views) {
  const sheets = h(
    "div.sheets",
    {},
    views.map((view) => h("article.stack", {}, view)),
  );
  document.body.append(sheets);
  await Promise.allSettled([...sheets.querySelectorAll("img")].map((image) => image.decode()));
  addEventListener("afterprint", () => sheets.remove(), { once: true });
  print();
}

function followKeys(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || document.querySelector("dialog[open]"))
    return;
  const rel = { ArrowLeft: "prev", ArrowRight: "next", Escape: "up" }[event.key];
  document.querySelector(`nav a[rel=${rel}]`)?.click();
}

/**
 * The list of `items`. The address holds each filter under its key, and `sort`, `find`, `open` and `at`.
 *
 * config.what: the word for one item.
 * config.above: what stands above the list. Its links can set filters, with `addressOf`, and `at: "list"`
 *   scrolls down to them.
 * config.filters: menus { key, title, options }; an option is { key, title, test }, and the first has only a title.
 * config.sorts: options { key, title, compare }, of which the first is the default.
 * config.key, text, entry, view: an item's name in the address, the words that find it, its card and its own view.
 */
export function browsable(items, config) {
  const { what, above, entry, view } = config;
  const entries = items.map((item, i) => ({
    item,
    key: String(config.key(item, i)),
    text: config.text(item).toLowerCase(),
  }));
  const [root, cards, count] = [h("div"), h("ul.cards"), h("p", { role: "status" })];
  const menus = controls(entries, config, showList);
  const printAll = h(
    "button.plain.control",
    { onclick: () => printEach(shown.map(({ item }) => view(item))) },
    "Print a page for each",
  );
  const list = h("div.stack", {}, above, menus.node, h("div.line.spread", {}, count, printAll), cards);
  let shown = [];

  function showList(state) {
    shown = sift(entries, config, state);
    menus.show(state);
    fill(
      count,
      [`${whole(shown.length)} of ${plural(items.length, what)}`, describe(config, state)].filter(Boolean).join(" · "),
    );
    printAll.hidden = !shown.length || shown.length > MOST_PRINTED;
    for (const one of shown) {
      one.link ??= h("a", { onclick: () => noteState({ at: one.key }) }, entry(one.item));
      one.link.href = addressOf({ open: one.key, at: "" }, state);
    }
    fill(
      cards,
      shown.map(({ link }) => h("li", {}, link)),
    );
  }

  function draw(state) {
    const opened = entries.find(({ key }) => key === state.open);
    if (opened) {
      const article = h(
        "article.stack",
        { tabindex: -1 },
        pager(sift(entries, config, state), opened, state, what),
        view(opened.item),
      );
      fill(root, article);
      scrollTo(0, 0);
      article.focus({ preventScroll: true });
      return;
    }
    showList(state);
    if (!list.parentNode) fill(root, list);
    if (state.at === "list") menus.node.scrollIntoView();
    const link = shown.find(({ key }) => key === readState().at)?.link;
    link?.scrollIntoView({ block: "center" });
    link?.focus({ preventScroll: true });
  }

  addEventListener("keydown", followKeys);
  // A link to the state that the page is in already changes no address, and has to scroll all the same.
  list.addEventListener("click", ({ target }) => {
    if (target.closest("a")?.getAttribute("href") === location.hash) draw(readState());
  });
  // Scrolling and focus need the list to be on the page.
  queueMicrotask(() => watchState(draw));
  return root;
}
