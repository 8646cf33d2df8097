// A gate's mean weight on each slot of its window.

// The slots that a position takes in the windows that hold it.
const slotsOf = (gate, position) =>
  range(gate.window).filter(
    (slot) => mod(slot - gate.window - gate.offset - position, gate.stride) === 0);

// `slots` are those whose groups of channels are knocked out.
function drawGate(gate, width, prompt, slots) {
  const [top, bottom] = [8, 98];
  const x = columns(52, width - 6, gate.window);
  const { y, marks } = valueAxis(x, top, bottom, 0, Math.max(0.5, ...gate.mean), "mean weight");
  const boundary = gate.window === gate.stride ? [gate.window - 1] : [];
  const role = gate.branch === "values" ? "value" : "key";
  const position = role === "value" ? prompt?.value_position : prompt?.position;
  const bars = gate.mean.map((weight, slot) =>
    shape("rect", {
      class: "bar", x: x.start(slot + 0.15), width: 0.7 * x.step, y: y(weight),
      height: bottom - y(weight),
    }, shape("title", {}, `slot ${slot}: ${weight.toFixed(3)}`)));
  const uniform = y(1 / gate.window);
  return element("div", { class: "gate" },
    element("h3", {}, `${gate.name}: ${gate.kind}`),
    legend(width, [
      [line(0, 7, 22, 7, "uniform"), "uniform"],
      prompt && [patch("cursor"), `the ${role}'s slot`],
      gate.rows && slots.length > 0 && [patch("largest"), "channels that prefer the group's slot"],
      boundaryEntry(boundary.length),
    ]),
    figure(width, bottom + 36, `${gate.name}: mean weight by slot`,
      bands(x, boundary, top, bottom - top, "boundary"), marks, bars,
      line(x.left, uniform, x.right, uniform, "uniform"),
      prompt && bands(x, slotsOf(gate, position), top, bottom - top, "cursor"),
      columnAxis(x, bottom, "slot in the window")),
    gate.rows && drawChannels(gate, x, width, slots));
}

// A mean over channels hides groups that prefer different slots, so channels are drawn too.
function drawChannels(gate, x, width, slots) {
  const height = 96;
  const tall = height / gate.rows.length;
  const most = Math.max(...gate.rows.map((row) => Math.max(...row))) || 1;
  const which = gate.rows.length < gate.channels ? `${gate.rows.length} of ` : "";
  const label = `weight in ${which}${gate.channels} channels, by favourite slot`;
  return [
    colourBar(x.left, x.right, SEQUENTIAL, ["0", most.toFixed(2)], label),
    figure(width, height + 36, `${gate.name}: ${label}`,
      upright(11, height / 2, "channel"),
      shape("g", { class: "channels", "shape-rendering": "crispEdges" },
        gate.rows.map((row, i) => row.map((weight, slot) =>
          box(x.start(slot), i * tall, x.step, tall,
            { fill: colour(SEQUENTIAL, weight / most) })))),
      slots.map((slot) => {
        const own = gate.favourites.filter((favourite) => favourite === slot).length;
        return own > 0 && box(x.left, gate.favourites.indexOf(slot) * tall, x.right - x.left, own * tall,
          { class: "largest", "data-slot": slot });
      }),
      columnAxis(x, height, "slot in the window")),
  ];
}

const gateTable = (gate) => [
  [gate.name, ...range(gate.window).map((slot) => `slot ${slot}`)],
  ["mean", ...gate.mean.map((weight) => weight.toFixed(3))],
  ...(gate.rows ?? []).map((row) => ["a channel", ...row.map((weight) => weight.toFixed(3))]),
];
