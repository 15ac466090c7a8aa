// The controls above a list, and which items they leave in which order. Their state is the address's.
import { noteState, readState } from "./address.js";
import { h } from "./dom.js";
import { whole } from "./format.js";

const chosen = (options, key) => options.find((option) => option.key === key) ?? options[0];

/** The entries, each { item, text }, that `state` asks for. */
export function sift(entries, { filters, sorts }, state) {
  const words = (state.find ?? "").toLowerCase().split(/\s+/);
  const tests = filters.map(({ key, options }) => chosen(options, state[key]).test).filter(Boolean);
  const { compare } = chosen(sorts, state.sort);
  const kept = entries.filter(
    ({ item, text }) => tests.every((test) => test(item)) && words.every((word) => text.includes(word)),
  );
  return compare ? kept.sort((a, b) => compare(a.item, b.item)) : kept;
}

/** What `state` asks for, in words, since a printed list has no controls. */
export function describe({ filters }, state) {
  const picked = filters.map(({ key, options }) => chosen(options, state[key])).filter((option) => option.test);
  return [...picked.map((option) => option.title), state.find && `“${state.find}”`].filter(Boolean).join(" · ");
}

/** Returns the controls' `node`, and `show`, which sets them to a state and counts what each option would leave. */
export function controls(entries, config, changed) {
  const change = (key) => (event) => {
    noteState({ [key]: event.target.value, at: "" });
    changed(readState());
  };
  const groups = [...config.filters, { key: "sort", title: "Order", options: config.sorts }];
  const menus = groups.map(({ key, options }) =>
    h(
      "select",
      { id: key, onchange: change(key) },
      options.map((option) => h("option", { value: option.key ?? "" }, option.title)),
    ),
  );
  const search = h("input", { id: "find", type: "search", oninput: change("find") });
  const field = (title, input) => h("div", {}, h("label.soft", { for: input.id }, title), input);

  function show(state) {
    if (search.value !== (state.find ?? "")) search.value = state.find ?? "";
    for (const [i, { key, options }] of groups.entries()) {
      menus[i].selectedIndex = options.indexOf(chosen(options, state[key]));
      if (key === "sort") continue;
      const others = sift(entries, config, { ...state, [key]: "", sort: "" });
      for (const [place, { title, test }] of options.entries()) {
        const count = test ? others.filter(({ item }) => test(item)).length : others.length;
        menus[i].options[place].textContent = `${title} (${whole(count)})`;
      }
    }
  }
  const fields = groups.map(({ title }, i) => field(title, menus[i]));
  return { node: h("div.controls.control", { role: "search" }, fields, field("Find by name", search)), show };
}
