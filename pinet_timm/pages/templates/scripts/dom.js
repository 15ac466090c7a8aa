// Builds elements. Strings become text nodes, so no name can ever be read as markup.

const present = (children) => children.flat(9).filter((child) => child || child === 0);

function build(create, tag, props, children) {
  const [name, ...classes] = tag.split(".");
  const node = create(name);
  if (classes.length) node.classList.add(...classes);
  for (const [key, value] of Object.entries(props ?? {})) {
    if (key.startsWith("on")) node[key] = value;
    else if (value !== undefined) node.setAttribute(key, value);
  }
  node.append(...present(children));
  return node;
}

/** An element from a tag with classes ("p.soft"), its attributes and handlers, and children. Empty ones are left out. */
export const h = (tag, props, ...children) => build((name) => document.createElement(name), tag, props, children);

/** Likewise, an element of a drawing. */
export const svg = (tag, props, ...children) =>
  build((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, props, children);

export const fill = (node, ...children) => node.replaceChildren(...present(children));

/** A user's name for something, which may run from right to left without turning the sentence around it. */
export const named = (text) => h("bdi", {}, text);

export const flag = (text) => h("span.flag", {}, text);

export const figure = (caption, content) => h("figure", {}, content, h("figcaption", {}, caption));

export function bar(value, largest) {
  const inner = h("i", { style: `width:${(100 * Math.abs(value)) / (largest || 1)}%` });
  return h(value < 0 ? "div.bar.against" : "div.bar", { "aria-hidden": true }, inner);
}
