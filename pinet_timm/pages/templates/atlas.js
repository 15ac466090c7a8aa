const faults = prototype => [
  prototype.twin !== null && `duplicate of ${prototype.twin}`,
  prototype.stray && "fires on other classes",
].filter(Boolean);

function prototypeCard(kind, prototype, heaviest) {
  const { index, source, nearest, clean, noisy } = prototype, name = `prototype ${index}`;
  const scored = (view, words) => [words, h("br"), fixed(view.similarity)];
  return h(
    "section.card.stack", {},
    h(
      "div.line", {},
      h("h3", {}, `Prototype ${index}`),
      h("span.soft", {}, `weight ${fixed(prototype.weight)}`),
      h("div", { style: "width:90px" }, bar(prototype.weight, heaviest)),
      faults(prototype).map(fault => h("span.flag", {}, fault)),
    ),
    h(
      "div.gallery", {},
      source && figure(h("b", {}, "Its source"), shot(source.picture, source, `The training photo that ${name} came from`)),
      nearest.map(view => figure(
        scored(view, view.label === kind.label ? "Near photo" : h("b", {}, view.label)),
        shot(view.picture, view, `A photo of ${view.label} near to ${name}`),
      )),
      clean && figure(scored(clean, "Clean"), shot(kind.sample, clean, `The heat map of ${name} on a clean photo`)),
      noisy && figure(scored(noisy, "With noise"), shot(kind.noisy, noisy, `The heat map of ${name} on that photo with noise`)),
    ),
  );
}

function imagined(kind) {
  const { real, empty } = kind.imagined;
  return h(
    "details.card", {},
    h("summary", {}, h("h3", {}, "What the model imagines: z beside z-hat")),
    h(
      "div.stack", {},
      h(
        "p.soft", {},
        "How alike each place is to the class's highest peak: in the photo's features (z), and in those of an empty input ",
        "that is told only where the first layer was active (z-hat). PINet trains the two to agree.",
      ),
      h(
        "div.pair", { style: "max-width:520px" },
        figure("z", shot(kind.sample, real, "Self-similarity of the photo's features")),
        figure("z-hat", shot(kind.sample, empty, "Self-similarity of the guided empty input's features")),
      ),
    ),
  );
}

const flagged = kind => kind.prototypes.filter(prototype => faults(prototype).length).length;
page(
  `${plural(DATA.classes.reduce((sum, kind) => sum + kind.prototypes.length, 0), "prototype")} · ${DATA.model.name}`,
  browser(DATA.classes, {
    what: "classes",
    filters: [["All classes", () => true], ["Classes with flags", flagged]],
    text: kind => kind.label,
    entry: kind => listEntry(kind.sample, kind.label, plural(kind.prototypes.length, "prototype"), flagged(kind) && `${flagged(kind)} flagged` || ""),
    view: kind => [
      h("div.stack.numbers", {}, h("h2", {}, kind.label), h("p.soft", {}, "Numbers under pictures are similarities. Near photos are training photos."), heatLegend()),
      kind.imagined && imagined(kind),
      kind.prototypes.map(prototype => prototypeCard(kind, prototype, Math.max(...kind.prototypes.map(one => one.weight)))),
    ],
  }),
);
