// A circuit's parts from the first layer up to the logits, and the paths between them.

const INPUTS = {
  v: "#0072b2", q: "#d55e00", k: "#009e73", gate: "#cc79a7", mlp: "#9a6a00", logits: "#565e66",
};
const [LEVEL, BOX, HALF_BOX] = [84, 58, 11];

// A path is straight where it crosses a row of parts, and bends only between two rows.
function drawEdge(edge, places, turn) {
  const [stroke, last] = [INPUTS[edge.input], places.length - 2];
  const bends = places.slice(0, -1).map(([x, y], i) => {
    const [to, top] = places[i + 1];
    const [middle, end] = [(y + top) / 2, top + HALF_BOX + (i === last ? 8 : 0)];
    return `${i ? "L" : "M"}${x} ${y - HALF_BOX}C${x} ${middle} ${to} ${middle} ${to} ${end}`;
  });
  const [[x1, y1], [x2, y2], [tip, top]] = [places[0], places[1], places.at(-1)];
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2 + 4 + 14 * turn];
  const named = ["mlp", "logits"].includes(edge.input) ? "" : `${edge.input} `;
  const words = named + number(edge.share, LOGITS);
  return [
    [shape("path", {
      class: `edge ${edge.share < 0 ? "against" : ""}`, d: bends.join(""),
      stroke, "stroke-width": 1 + 3 * Math.min(1, Math.abs(edge.share)),
    }), shape("path", { class: "arrow", d: `M${tip} ${top + HALF_BOX}l5 9h-10z`, fill: stroke })],
    [box(x - 3.3 * words.length, y - 6, 6.6 * words.length, 12, { class: "plate" }),
      text(x, y + 4, "middle", words)],
  ];
}

function drawCircuit(run, title) {
  const { parts = {}, paths = [], width: boxes = 1 } = run.layout ?? {};
  const room = $("circuit").clientWidth;
  const width = Math.max(room, BOX * boxes);
  const unit = Math.min(2 * BOX, width / boxes);
  const height = LEVEL * (parts.logits?.[1] ?? 0) + 28;
  const place = ([x, row]) => [width / 2 + unit * x, height - 14 - LEVEL * row];
  const edges = run.edges.map((edge, i) => drawEdge(edge, paths[i].map(place), (i % 3) - 1));
  const nodes = Object.entries(parts).map(([name, at]) => {
    const [x, y] = place(at);
    return shape("g", { "data-name": name },
      box(x - unit / 2, y - HALF_BOX, unit, 2 * HALF_BOX, { class: "node", rx: 5 }),
      text(x, y + 4, "middle", name));
  });
  const inputs = [...new Set(run.edges.map(({ input }) => input))];
  $("circuit").nextElementSibling.hidden = !run.layout;
  show("circuit", run.layout && [
    element("div", { class: "scrolls" },
      figure(width, height, "the circuit", edges.map((x) => x[0]), edges.map((x) => x[1]), nodes)),
    legend(room, inputs.map((input) => [
      shape("path", { d: "M0 7H22", stroke: INPUTS[input], "stroke-width": 3 }), `into ${input}`])),
  ]);
  describeChart("circuit", title, () => [[
    ["from", "to", "input", "share"],
    ...run.edges.map((edge) => [edge.from, edge.to, edge.input,
      `${number(edge.share, LOGITS)} ${span(edge.share_ci, LOGITS)}`]),
  ]]);
}
