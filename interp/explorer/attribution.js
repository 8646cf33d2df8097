// A map by phase, with its numbers in the cells.

function drawPhaseMap(id, run, phase, choose, title) {
  const { rows, units, signed } = run;
  const width = $(id).clientWidth;
  const longest = Math.min(Math.floor(width / 20), Math.max(...rows.map(({ name }) => name.length)));
  const x = columns(10 + 6.8 * longest, width - 3, run.modulus);
  const limit = signed
    ? Math.max(units.proportion ? 10 : 0.01, ...rows.flatMap(({ values }) => values.map(Math.abs)))
    : 100;
  const stops = signed ? DIVERGING : SEQUENTIAL;
  const drawn = rows.map(({ name, values, significant }, i) => shape("g", { "data-name": name },
    text(x.left - 6, i * ROW + 15, "end", clipped(name, longest)),
    values.map((value, p) => value !== null && [
      heatCell(x.start(p), i * ROW, x.step, ROW - 1, stops,
        signed ? 0.5 + value / (2 * limit) : value / limit, number(value, units)),
      significant[p] && shape("circle", { class: "dot", cx: x.start(p) + 4, cy: i * ROW + 4, r: 2.5 }),
    ])));
  const height = rows.length * ROW;
  const targets = phaseTargets(id, x, 0, height, phase, choose);
  const ticks = signed ? [number(-limit, units), "0", number(limit, units, true)] : ["0", "100"];
  show(id,
    colourBar(2, x.right, stops, ticks, run.scale),
    figure(width, height + 36, run.scale, drawn,
      bands(x, run.boundaries, height, 18, "boundary"),
      run.axis ? columnAxis(x, height, run.axis) : phaseAxis(x, height),
      phase !== null && bands(x, [phase], 0, height, "cursor"), targets),
    legend(width, [
      dotEntry(rows.some(({ significant }) => significant.some(Boolean))),
      boundaryEntry(run.boundaries.length),
    ]));
  describeChart(id, title, () => [[
    [run.axis ?? "phase", ...range(run.modulus)],
    ...rows.map(({ name, values, significant }) =>
      [name, ...values.map((value, p) => number(value, units) + (significant[p] ? " •" : ""))]),
  ]]);
}
