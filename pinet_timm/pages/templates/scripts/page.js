// The data that a page was rendered with, and the frame around its content.
import { h } from "./dom.js";

export const DATA = JSON.parse(document.getElementById("data").textContent);

export function page(subtitle, ...content) {
  document.body.append(
    h("header", {}, h("h1", {}, document.title), h("span.soft", {}, subtitle)),
    h("main.stack", {}, DATA.model?.note && h("p.note.calm", {}, DATA.model.note), content),
  );
}
