// A circuit's parts from the first layer up to the logits, and the paths between them.

const INPUTS = {
  v: "#0072b2", q: "#d55e00", k: "#009e73", gate: "#cc79a7", mlp: "#9a6a00", logits: "#565e66",
};
const LEVEL = 70;

function drawEdge(edge, [x1, y1], [x2, y2], bend) {
  const [stroke, length] = [INPUTS[edge.input], Math.hypot(x2 - x1, y2 - y1)];
  const [cx, cy] = [(x1 + x2) / 2 + (bend * (y2 - y1)) / length, (y1 + y2) / 2 - (bend * (x2 - x1)) / length];
  const along = (a, c, b, t = 0.45) => (1 - t) ** 2 * a + 2 * t * (1 - t) * c + t ** 2 * b;
  const [x, y] = [along(x1, cx, x2), along(y1, cy, y2)];
  const named = ["mlp", "logits"].includes(edge.input) ? "" : `${edge.input} `;
  const words = named + number(edge.share, LOGITS);
  return [
    shape("path", {
      class: `edge ${edge.share < 0 ? "against" : ""}`, d: `M${x1} ${y1}Q${cx} ${cy} ${x2} ${y2}`,
      stroke, "stroke-width": 1 + 4 * Math.min(1, Math.abs(edge.share)),
    }),
    [box(x - 3.3 * words.length, y - 7, 6.6 * words.length, 14, { class: "plate" }),
      text(x, y + 4, "middle", words)],
  ];
}

function drawCircuit(run, title) {
  const width = $("circuit").clientWidth;
  const levels = [...run.levels, ["logits"]];
  const height = LEVEL * (levels.length - 1) + 28;
  const places = new Map(levels.flatMap((names, level) => names.map((name, i) => {
    // Levels lean to alternate sides, so that a long edge passes the parts between.
    const lean = level === run.levels.length ? 0 : ((-1) ** level * 0.22) / names.length;
    return [name, [width * ((i + 0.5) / names.length + lean), height - 14 - LEVEL * level]];
  })));
  const edges = run.edges.map((edge, i) => {
    const twins = run.edges.slice(0, i).filter((x) => x.from === edge.from && x.to === edge.to);
    const [from, to] = [places.get(edge.from), places.get(edge.to)];
    return drawEdge(edge, from, to, 50 * twins.length + (from[0] === to[0] ? 90 : 0));
  });
  const nodes = [...places].map(([name, [x, y]]) => shape("g", { "data-name": name },
    box(x - 29, y - 11, 58, 22, { class: "node", rx: 5 }), text(x, y + 4, "middle", name)));
  const inputs = [...new Set(run.edges.map(({ input }) => input))];
  $("circuit").nextElementSibling.hidden = !run.levels.length;
  show("circuit", run.levels.length > 0 && [
    figure(width, height, "the circuit", edges.map((x) => x[0]), edges.map((x) => x[1]), nodes),
    legend(width, inputs.map((input) => [
      shape("path", { d: "M0 7H22", stroke: INPUTS[input], "stroke-width": 3 }), `into ${input}`])),
  ]);
  describeChart("circuit", title, () => [[
    ["from", "to", "input", "share"],
    ...run.edges.map((edge) => [edge.from, edge.to, edge.input,
      `${number(edge.share, LOGITS)} ${span(edge.share_ci, LOGITS)}`]),
  ]]);
}
