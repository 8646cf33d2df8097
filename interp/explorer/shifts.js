// What a shift moves, and how far the profile is from its prediction.

// One gate's measured weights, as it is and under the shift.
function drawMovedGate(id, { name, weights }, clean, edit, title) {
  const width = $(id).clientWidth;
  const [top, bottom] = [8, 88];
  const shown = [["before", clean.name, "bar"], ...(edit ? [["after", edit.name, "bar after"]] : [])];
  const x = columns(52, width - 6, weights[clean.name].length);
  const most = Math.max(...Object.values(weights).flat());
  const { y, marks } = valueAxis(x, top, bottom, 0, most, "mean weight");
  const bars = shown.map(([when, condition, kind], i) => weights[condition].map((weight, slot) =>
    shape("rect", {
      class: kind, x: x.start(slot + 0.12 + 0.38 * i), width: 0.38 * x.step, y: y(weight),
      height: bottom - y(weight),
    }, shape("title", {}, `slot ${slot}, ${when}: ${weight.toFixed(3)}`))));
  show(id, element("h3", {}, name),
    legend(width, shown.map(([when, , kind]) => [patch(kind), `${when} the shift`])),
    figure(width, bottom + 36, `${name}: mean weight by slot`,
      marks, bars, columnAxis(x, bottom, "slot in the window")));
  describeChart(id, title, () => [[
    ["", ...range(x.count).map((slot) => `slot ${slot}`)],
    ...shown.map(([when, condition]) => [when, ...weights[condition].map((w) => w.toFixed(3))]),
  ]]);
}

// The finest windows that move, over the first tokens.
function drawMovedWindows(id, run, edit, title) {
  const width = $(id).clientWidth;
  const before = run.windows.find(({ layers }) => layers.includes(run.moved_layer));
  const after = edit?.grid.windows.find(({ layers }) => layers.includes(run.moved_layer));
  const x = columns(52, width - 10, 3 * before.stride);
  const tall = 8 + 14 * lanesOf(before);
  const shown = [["before", before, "one"], ...(after ? [["after", after, "after"]] : [])];
  const placed = (pooling, i) => placedWindows(x, 6 + i * tall, 10, pooling, 0, Infinity);
  show(id, element("h3", {}, `The windows of layer ${run.moved_layer}`),
    figure(width, 2 * tall + 40, "the windows before and after the shift",
      shown.map(([when, pooling, kind], i) => [text(42, 15 + i * tall, "end", when),
        placed(pooling, i).map(({ place }) => shape("rect", { ...place, class: `window ${kind}` }))]),
      columnAxis(x, 2 * tall + 4, "position in the prompt")));
  describeChart(id, title, () => [[["", "last positions"], ...shown.map(([when, pooling], i) =>
    [when, placed(pooling, i).map(({ end }) => end - 1).join(", ")])]]);
}

// The error of the prediction, against the most that counts as following.
function drawFit(id, fit) {
  const width = $(id).clientWidth;
  const x = (points) => 52 + ((width - 64) * Math.min(100, points)) / 100;
  show(id, figure(width, 58, "the error of the prediction", fit && [
    box(x(0), 4, x(fit.limit) - x(0), 18, { class: "window one" }),
    shape("g", { class: "curve edited" },
      line(x(fit.ci[0]), 13, x(fit.ci[1] ?? 100), 13), marker("edited", x(fit.error), 13, 3.5)),
    text(46, 17, "end", "error"), line(x(0), 24, x(100), 24, "axis"),
    [0, fit.limit, 50, 100].map((tick) => text(x(tick), 37, "middle", Math.round(tick))),
    text(width / 2, 53, "middle", `points of accuracy; under ${Math.round(fit.limit)} follows`),
  ]));
}
