// The rating page, which asks the server for one picture at a time.
import { bar, fill, h } from "./dom.js";
import { heatSwitch, showMaps } from "./heat.js";
import { DATA, page } from "./page.js";
import { shot } from "./picture.js";

const stage = h("section.card.stack");
const tally = h("p", { role: "status" });
const meter = h("div");
const problem = h("p.note", { role: "alert", hidden: "" });
let state = null;
let busy = false;

// One request at a time, so that a key can only ever answer the picture on screen.
async function act(action, rating) {
  if (busy) return;
  busy = true;
  try {
    const response = await fetch("/act", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Token": DATA.token },
      body: JSON.stringify({ action, rating, place: state?.place }),
    });
    if (!response.ok) throw new Error("the server was restarted, so reload this page");
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error);
    state = answer;
    problem.hidden = true;
    show();
  } catch (error) {
    problem.hidden = false;
    const reason = error instanceof TypeError ? "pinet rate is not running. Start it again" : error.message;
    problem.textContent = `That was not saved: ${reason}. Earlier ratings are safe.`;
  } finally {
    busy = false;
  }
}

function show() {
  tally.textContent = `${state.done} of ${state.count} rated`;
  fill(meter, bar(state.done, state.count));
  if (state.place === null) {
    fill(
      stage,
      h("h2", {}, "All done"),
      h("p", {}, "The ratings are saved. Stop the server with Ctrl-C, then run pinet refine."),
    );
    return;
  }
  fill(
    stage,
    h("p.line", {}, h("b", {}, state.label), h("span.soft", {}, `prototype ${state.prototype}`)),
    shot({ picture: state.picture, ...state.marks, alt: `A photo of ${state.label} with one highlighted region` }),
    heatSwitch(),
  );
}

const choices = DATA.rubric.map(([rating, words, above], place) => {
  const below = place ? 100 * DATA.rubric[place - 1][2] : 100;
  const range = above < 0 ? "0%" : `${100 * above} to ${below}%`;
  return h(
    "button.plain.choice",
    { onclick: () => act("rate", rating) },
    h("kbd", {}, rating),
    h("span", {}, words, h("br"), h("span.soft", {}, range)),
  );
});
page(
  "",
  problem,
  h(
    "div.desk",
    {},
    stage,
    h(
      "section.card.stack",
      {},
      h("h2.small", {}, "How much of the bright region is on the object?"),
      h("div.stack.tight", {}, choices),
      h(
        "div.line",
        {},
        h("button.plain", { onclick: () => act("skip") }, h("kbd", {}, "S"), " Skip"),
        h("button.plain", { onclick: () => act("undo") }, h("kbd", {}, "U"), " Undo"),
      ),
      h("div.stack.tight", {}, tally, meter),
    ),
  ),
);
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const action = { s: "skip", u: "undo" }[key];
  if (action) act(action);
  else if (/^[1-5]$/.test(key)) act("rate", Number(key));
});
showMaps(true); // the map is what is being rated
act("show");
