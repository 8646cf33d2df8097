// What each remedy, or each model, scores at its worst phase, against what it costs.

const APART = 15;

// Rows often share a cache, so those that would touch stand side by side.
function drawCosts(id, { entries, units, best }, title) {
  const width = $(id).clientWidth;
  const [top, bottom] = [18, 208];
  const x = columns(52, width - 6, 1);
  const known = entries.every(({ cache }) => cache !== null);
  const ends = units.proportion ? [0, 100] : [best, ...entries.flatMap(({ worst_ci: ci }) => ci)];
  const { y, marks } = valueAxis(x, top, bottom, Math.min(...ends), Math.max(...ends),
    `worst phase's ${units.label}`);
  const most = known ? 1.15 * Math.max(...entries.map(({ cache }) => cache)) || 1 : 1;
  const along = entries.map(({ cache }, i) => x.start(known ? cache / most : (i + 0.5) / entries.length));
  const points = entries.map(({ name, worst, worst_ci: [low, high] }, i) => {
    const near = range(entries.length).filter((other) => Math.abs(along[other] - along[i]) < APART);
    const at = along[i] + APART * (near.indexOf(i) - (near.length - 1) / 2);
    const kind = i ? "edited" : "clean";
    return [shape("g", { class: `curve ${kind}`, "data-name": name }, shape("title", {}, name),
      line(at, y(low ?? worst), at, y(high ?? worst), "interval"), marker(kind, at, y(worst), 4)),
    text(at, y(high ?? worst) - 7, "middle", i)];
  });
  const step = roundStep(most);
  const ticks = known ? range(Math.floor(most / step) + 1).map((i) => i * step) : [];
  show(id, legend(width, [[line(0, 7, 22, 7, "uniform"), "the best phase of row 0"]]),
    figure(width, bottom + 36, "the worst phase against the cache", marks,
      line(x.left, y(best), x.right, y(best), "uniform"), line(x.left, bottom, x.right, bottom, "axis"),
      ticks.map((tick) => text(x.start(tick / most), bottom + 14, "middle", tick.toLocaleString("en"))),
      text(x.centre(0), bottom + 30, "middle",
        known ? "cache (numbers per token; equal ones stand side by side)" : "row"),
      points));
  describeChart(id, title, () => [costTable(entries, units)]);
}

const costTable = (entries, units) => [
  ["row", `worst (${units.level})`, "95% interval", "mean", "cache", "passes"],
  ...entries.map(({ name, worst, worst_ci: ci, mean, cache, passes }) => [name, number(worst, units),
    span(ci, units), number(mean, units), cache?.toLocaleString("en") ?? "unknown", passes]),
];
