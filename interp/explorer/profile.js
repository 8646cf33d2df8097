// Scores by phase, with their intervals.

// Curves differ in marker as well as in colour.
const marker = (kind, x, y, size) =>
  kind === "edited"
    ? box(x - size, y - size, 2 * size, 2 * size, { class: "point" })
    : shape("circle", { cx: x, cy: y, r: size, class: "point" });

// A curve is {name, kind, value, ci}. `choose` is as for `phaseTargets`.
function drawProfile(id, run, curves, phase, choose, title) {
  const width = $(id).clientWidth;
  const [top, bottom] = [8, 178];
  const x = columns(52, width - 6, run.modulus);
  // The scale covers every condition, so that it holds still while they are stepped through.
  const ends = run.ends ?? (run.units.proportion ? [0, 100]
    : run.conditions.flatMap((c) => c.ci.flat()));
  const low = ends.reduce((a, b) => Math.min(a, b));
  const high = ends.reduce((a, b) => Math.max(a, b));
  const { y, marks } = valueAxis(x, top, bottom, low, high, run.units.label);
  const size = Math.max(1, Math.min(3.5, x.step / 4));

  const drawn = curves.map((curve, i) => {
    const at = (p) => x.centre(p) + (i - (curves.length - 1) / 2) * Math.min(6, x.step / 4);
    return shape("g", { class: `curve ${curve.kind}` },
      shape("polyline", { points: curve.value.map((v, p) => `${at(p)},${y(v)}`).join(" ") }),
      curve.ci.map(([from, to], p) => line(at(p), y(from), at(p), y(to), "interval")),
      curve.value.map((v, p) => marker(curve.kind, at(p), y(v), size)));
  });
  const targets = phaseTargets(id, x, top, bottom - top, phase, choose);
  targets.forEach((target, p) => {
    const lines = curves.map((curve) => `${curve.name}: ${reading(curve, p, run.units)}`);
    target.append(shape("title", {}, [`phase ${p}`, ...lines].join("\n")));
  });
  const leftOut = run.leftOut ?? [];
  const crosses = leftOut.map((p) => text(x.centre(p), top + 10, "middle left-out", "×"));
  const entries = curves.map(({ kind, name }) => [
    shape("g", { class: `curve ${kind}` },
      shape("polyline", { points: "0,7 22,7" }), marker(kind, 11, 7, 3.5)),
    name,
  ]);
  show(id,
    legend(width, [...entries, boundaryEntry(run.boundaries.length),
      leftOut.length > 0 && [text(11, 12, "middle", "×"), "left out of the error"]], width < 420 ? 3 : 2),
    figure(width, bottom + 36, `${run.units.name} by phase`,
      bands(x, run.boundaries, top, bottom - top, "boundary"), marks, phaseAxis(x, bottom), drawn,
      crosses,
      phase !== null && bands(x, [phase], top, bottom - top, "cursor"), targets));
  describeChart(id, title, () => [[
    ["phase", ...curves.map(({ name }) => name)],
    ...range(run.modulus).map((p) => [p, ...curves.map((curve) => reading(curve, p, run.units))]),
  ]]);
}

const reading = (curve, phase, units) =>
  amount(curve.value[phase], units) + (curve.ci[phase] ? ` ${span(curve.ci[phase], units)}` : "");
