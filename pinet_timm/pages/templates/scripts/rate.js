// The rating page, which asks the server for one picture at a time.
import { bar, fill, h, named } from "./dom.js";
import { heatSwitch, showMaps } from "./heat.js";
import { DATA, page } from "./page.js";
import { shot } from "./picture.js";

// Nobody judges a picture in fewer milliseconds, so a quicker answer is a double click or a key that bounces.
const GLANCE = 250;
const CHECK_EVERY = 10;

const stage = h("section.card.stack");
const tally = h("p", { role: "status" });
const meter = h("div");
const enough = h("p.note.calm", { id: "enough", hidden: "" });
const undone = h("p.soft", { "aria-live": "polite" });
const problem = h("p.note", { role: "alert", hidden: "" });
const desk = h("div.desk");
sessionStorage.tab ??= crypto.randomUUID();
let state = null;
let checkedAt = null;
let busy = false;
let glance = null;

/** A function that posts to the server as it now runs. Until that is called, nothing can have been saved. */
async function connect() {
  const response = await fetch("/session").catch(() => null);
  if (!response?.ok) throw new Error("pinet rate is not running. Start it again, and go on in this tab.");
  const { token, identity } = await response.json();
  if (identity !== DATA.identity) throw new Error("This address now serves another rater, file or model. Reload it.");
  const headers = { "Content-Type": "application/json", "X-Token": token };
  return async (path, body) => (await fetch(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Sends an action, shows what follows, and returns what went wrong, if anything. */
async function send(action, rating) {
  const failed = (reason) => (action === "show" ? reason : `That was not saved. ${reason} Earlier ratings are safe.`);
  const post = await connect().catch((error) => error);
  if (post instanceof Error) return failed(post.message);
  const answer = await post("/act", { action, rating, tab: sessionStorage.tab, question: state?.question }).catch(
    () => null,
  );
  if (!answer) {
    const advice = action === "undo" ? "reload this page to see" : "answer again; it will count only once";
    return `No reply came, so that may or may not be saved. Once pinet rate is running, ${advice}.`;
  }
  if (!answer.saved) return failed(answer.error);
  if ("done" in answer) {
    state = answer;
    show();
    check(post);
  }
  return answer.error && `Your ratings are saved, but the next picture cannot be shown: ${answer.error}`;
}

function pause() {
  clearTimeout(glance);
  desk.ariaBusy = "true";
  glance = setTimeout(() => {
    desk.ariaBusy = String(busy);
  }, GLANCE);
}

// One request at a time and a pause after each, so that an answer is always to a picture that was seen.
async function act(action, rating) {
  const early = desk.ariaBusy === "true";
  pause();
  if (early || (["rate", "skip"].includes(action) && !state?.question) || (rating && !state.picture)) return;
  busy = true;
  try {
    problem.textContent = (await send(action, rating)) ?? "";
    problem.hidden = !problem.textContent;
  } finally {
    busy = false;
    pause();
  }
}

async function check(post) {
  const round = state.question ? Math.floor(state.done / CHECK_EVERY) : `all ${state.done}`;
  if (round === checkedAt) return;
  checkedAt = round;
  const answer = await post("/check", {}).catch(() => null);
  if (round !== checkedAt) return;
  if (answer) fill(enough, h("b", {}, answer.passed ? "Enough to refine. " : "Not enough yet. "), answer.verdict);
  else checkedAt = null;
  enough.hidden = !answer;
}

function show() {
  tally.textContent = `${state.done} of ${state.count} rated`;
  undone.textContent = state.note ?? "";
  fill(meter, bar(state.done, state.count));
  if (!state.question) {
    const next = "Stop the server with Ctrl-C, then run pinet refine. To rate more, start it with a higher --count.";
    fill(stage, h("h2", {}, "All done"), h("p", {}, `The ratings are saved. ${next}`));
  } else if (!state.picture) {
    fill(stage, h("p", {}, "Press S to skip this photo."));
  } else {
    const prototype = [`prototype ${state.question.prototype}`, state.name && [", ", named(state.name)]];
    fill(
      stage,
      h("p.line", {}, h("b", {}, state.label), h("span.soft", {}, prototype)),
      shot({ picture: state.picture, ...state.marks, alt: `A photo of ${state.label} with one highlighted region` }),
      heatSwitch(),
    );
  }
}

// The second click of a double click may come later than a glance.
const button = (tag, action, rating, ...content) =>
  h(tag, { onclick: (event) => event.detail < 2 && act(action, rating) }, content);

const choices = DATA.rubric.map(([rating, words, above], place) => {
  const below = place ? 100 * DATA.rubric[place - 1][2] : 100;
  const range = above < 0 ? "0%" : `${100 * above} to ${below}%`;
  const text = h("span", {}, words, h("br"), h("span.soft", {}, range));
  return button("button.plain.choice", "rate", rating, h("kbd", {}, rating), text);
});
fill(
  desk,
  stage,
  h(
    "section.card.stack",
    {},
    h("h2.small", {}, "How much of the bright region is on the object?"),
    h(
      "p.soft",
      {},
      "If the object is smaller than the bright region, say how much of the object is lit. ",
      "Skip a photo that has no object, such as a flawless part.",
    ),
    h("div.stack.tight", {}, choices),
    h(
      "div.line",
      {},
      button("button.plain", "skip", undefined, h("kbd", {}, "S"), " Skip"),
      button("button.plain", "undo", undefined, h("kbd", {}, "U"), " Undo"),
      undone,
    ),
    h("div.stack.tight", {}, tally, meter, enough),
  ),
);
const rater = DATA.rater ? ["Rating as ", h("b", {}, named(DATA.rater))] : "Rating without a name (--rater gives one)";
page([rater, ", into ", named(DATA.file)], problem, desk);
addEventListener("keydown", (event) => {
  // A held Enter would click the button that has the focus again and again.
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const action = { s: "skip", u: "undo" }[key];
  if (action) act(action);
  else if (/^[1-5]$/.test(key)) act("rate", Number(key));
});
showMaps(true); // the map is what is being rated
act("show");
