const OPEN_ROWS = 4;

function evidenceRow(photo, which, row, rank, largest) {
  const source = DATA.sources[row.prototype], { trials } = DATA.noise, stayed = Math.round(row.stability * trials);
  const term = (value, name) => h("span", {}, fixed(value), h("small", {}, name));
  return h(
    "div.row", {},
    h(
      source ? "div.pictures.four" : "div.pictures", {},
      figure("In this photo,", shot(photo.picture, row, `The photo with the heat map of prototype ${row.prototype}`)),
      figure("this part", closeUp(photo.picture, row, "The marked part of the photo")),
      source && figure("looks like this", closeUp(source.picture, source, `The training patch of prototype ${row.prototype}`)),
      source && figure("from training.", shot(source.picture, source, `A training photo of ${row.of}`)),
    ),
    h(
      "div.stack.numbers", {},
      h("p", {}, h("span.rank", {}, rank + 1), `Prototype ${row.prototype}`, row.of !== which.label && ` of ${row.of}`),
      h("p.sum", {}, term(row.similarity, "similarity"), "×", term(row.weight, "weight"), "=", h("b", {}, term(row.contribution, "contribution"))),
      bar(row.contribution, largest),
      h(
        "p.soft", {},
        2 * stayed < trials && [h("span.flag", {}, "unsteady"), " "],
        `Stays put in ${stayed} of ${trials} noisy copies`,
      ),
    ),
  );
}

// The rows, one remainder for all that is folded away, and their sum.
function ledger(photo, which, largest) {
  const node = h("div.stack");
  function show(count, focus) {
    const rows = which.rows.slice(0, count), folded = which.count - rows.length;
    const rest = which.logit - rows.reduce((sum, row) => sum + row.contribution, 0);
    const all = count >= which.rows.length;
    const toggle = which.rows.length > OPEN_ROWS &&
      h("button.plain", { onclick: () => show(all ? OPEN_ROWS : which.rows.length, true) }, all ? "Show fewer" : "Show more");
    fill(
      node,
      rows.map((row, rank) => evidenceRow(photo, which, row, rank, largest)),
      (folded > 0 || toggle) && h(
        "p.total", {},
        h("span.line", {}, folded > 0 && `${plural(folded, "more prototype")} together`, toggle),
        folded > 0 && h("span.remainder", {}, fixed(rest)),
      ),
      h("p.total", {}, h("b", {}, `Score for ${which.label}`), h("b.score", {}, fixed(which.logit))),
    );
    if (focus) toggle.focus({ preventScroll: true });
  }
  show(OPEN_ROWS);
  return node;
}

function whyNot(photo, winner, rival, largest) {
  const own = which => which.rows.filter(row => row.of === which.label);
  const mean = rows => rows.reduce((sum, row) => sum + row.similarity, 0) / rows.length;
  const reason = own(winner).length && own(rival).length
    ? ` Its strongest prototypes match with a mean similarity of ${fixed(mean(own(rival)))}, against ${fixed(mean(own(winner)))}.`
    : "";
  const body = h("div");
  return h(
    "details.card",
    { ontoggle: () => body.childElementCount || body.append(ledger(photo, rival, largest)) },
    h(
      "summary", {},
      h("h3", {}, `Why not ${rival.label}?`),
      h("p.soft", {}, `It scores ${fixed(winner.logit - rival.logit)} less.${reason}`),
    ),
    body,
  );
}

// Peaks that lie together share a pin, so that no number hides another.
function pins(rows) {
  const groups = [];
  rows.forEach(({ peak: [x, y] }, rank) => {
    const near = groups.find(({ peak }) => Math.abs(peak[0] - x) < 0.13 && Math.abs(peak[1] - y) < 0.09);
    if (near) near.ranks.push(rank + 1);
    else groups.push({ peak: [x, y], ranks: [rank + 1] });
  });
  return groups.map(({ peak, ranks }) => h("div.pin", { style: at(peak) }, ranks.join(",")));
}

function explanation(photo) {
  const [winner, rival] = photo.cases;
  const largest = Math.max(...photo.cases.flatMap(which => which.rows.map(row => Math.abs(row.contribution))));
  const odds = which => h(
    "div.stack.numbers", {},
    h("p.line", { style: "justify-content:space-between" }, h("span", {}, which.label), h("span", {}, percent(which.probability))),
    bar(which.probability, 1),
  );
  return [
    h(
      "section.card.verdict", {},
      shot(photo.picture, {}, `${photo.name}, with the places of its strongest evidence numbered`, pins(winner.rows.slice(0, OPEN_ROWS))),
      h(
        "div.stack", {},
        h("div", {}, h("p.soft", {}, photo.name), h("h2", {}, winner.label)),
        photo.unfamiliar && h(
          "p.note", {},
          h("b", {}, "Unfamiliar photo. "),
          `It matches no class's prototypes well: ${fixed(photo.match)}, where about 19 in 20 photos of the known classes `,
          `reach ${fixed(DATA.model.threshold)}. The label may mean little.`,
        ),
        photo.cases.map(odds),
      ),
    ),
    h("section.card.stack", {}, h("h3", {}, `Why ${winner.label}?`), heatLegend(), ledger(photo, winner, largest)),
    rival && whyNot(photo, winner, rival, largest),
    h(
      "p.soft", {},
      "A class's score is the sum of its contributions and nothing else. A dot marks where a similarity peaks; the model ",
      `also sees beyond the box. A peak stays put if noise moves it less than ${DATA.noise.within}% of the picture.`,
    ),
  ];
}

const labels = [...new Set(DATA.photos.map(photo => photo.cases[0].label))].sort();
page(
  [plural(DATA.photos.length, "photo"), DATA.model.name].filter(Boolean).join(" · "),
  DATA.photos.length > 0 && browser(DATA.photos, {
    what: "photos",
    filters: [
      ["All photos", () => true],
      ["Unfamiliar photos", photo => photo.unfamiliar],
      ["Close calls (under 70%)", photo => photo.cases[0].probability < 0.7],
      ...labels.map(label => [label, photo => photo.cases[0].label === label]),
    ],
    text: photo => `${photo.name} ${photo.cases[0].label}`,
    entry: ({ picture, name, unfamiliar, cases: [{ label, probability }] }) =>
      listEntry(picture, label, `${percent(probability)} · ${name.split("/").at(-1)}`, unfamiliar && "unfamiliar"),
    view: explanation,
  }),
);
