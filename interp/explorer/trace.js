// One prompt under one head's windows, with what that head writes, reads and adds to the answer.

const GUTTER = 130;
const [TRACE_CELL, WIDEST_CELL] = [32, 48];
const ENTRY = 18;

const cellNumber = (row, value) => number(value, row.share ? LOGITS : PERCENT);

const stopsOf = (row) => (row.share ? SHARES : row.name.includes("gate") ? GREENS : SEQUENTIAL);

// The token that the head takes most from.
const sourceOf = (run, rows) => rows.filter(({ name }) => name.startsWith(run.measure))
  .flatMap((row) => row.values.map((value, at) => ({ row, value, at })))
  .reduce((best, each) => (each.value > best.value ? each : best));

function keepLabelsInView() {
  const labels = $("trace-strip").querySelector(".labels");
  if (labels) labels.style.transform = `translateX(${$("trace-strip").scrollLeft}px)`;
}

// The least scrolling that shows a token beside the labels, with the next one if there is room.
const scrolledTo = (x, at, left, room) =>
  Math.min(x.start(at) - GUTTER, Math.max(left, x.start(at + 2) - room));

function drawEntries(x, head, entries, length) {
  const none = "This layer pools nothing, and reads every token raw.";
  if (!head.pooling) return text(x.left, 14, "faint", none);
  return [
    placedWindows(x, 1, ENTRY, head.pooling, 0, length).map(({ entry, place }) => {
      const { read = 0, kept = 1 } = entries[entry] ?? {};
      const fate = kept ? amount(read, PERCENT) : "dropped";
      const words = [`entry ${entry}: ${fate}`, `${entry}: ${fate}`, `${entry}`]
        .find((each) => 6 * each.length <= place.width);
      return shape("g", {},
        shape("rect",
          { ...place, class: `entry ${kept ? "" : "dropped"}`, fill: colour(SEQUENTIAL, read / 100) }),
        words && text(place.x + place.width / 2, place.y + 13,
          `middle ${read > 60 ? "light" : ""}`, words));
    }),
  ];
}

function drawTrace(run, head, dots, title) {
  const [shift, { rows, entries }] = [run.shifts[dots], head.shifts[dots]];
  const words = shift.tokens.map(spelt);
  // Sized for every shift and head, so that the windows hold still while the text slides.
  const count = Math.max(...run.shifts.map(({ tokens }) => tokens.length));
  const lanes = Math.max(...run.heads.map(({ pooling }) => (pooling ? lanesOf(pooling) : 1)));
  const most = Math.max(...run.heads.flatMap(({ shifts }) => shifts.map((x) => x.rows.length)));
  const room = roomFor(run.shifts.at(-1).tokens.map(spelt));
  const cell = room <= WIDEST_CELL ? Math.max(TRACE_CELL, room + 1) : TRACE_CELL;
  const strip = $("trace-strip");
  const width = Math.max(strip.clientWidth, GUTTER + count * cell);
  const x = columns(GUTTER, width - 1, count);
  const { cells, bottom } = tokenRow(x, lanes * (ENTRY + 4), {
    ...run, words, start: 0, room, roles: { [shift.position]: "key" },
  });
  const drawn = rows.map((row, i) => shape("g", { "data-name": row.name },
    row.values.map((value, at) => value !== null && heatCell(
      x.start(at), bottom + i * ROW, x.step - 1, ROW - 1, stopsOf(row),
      row.share ? 0.5 + value / (2 * run.largest || 1) : value / 100,
      value ? cellNumber(row, value) : ""))));
  const [height, source] = [bottom + most * ROW, sourceOf(run, rows)];
  const top = lanes * (ENTRY + 4) + 15;
  const mark = source.value > 0 && box(x.start(source.at), top, x.step - 1,
    bottom + rows.length * ROW - top - 1, { class: "largest", "data-position": source.at });
  const labels = shape("g", { class: "labels" }, box(-1, 0, GUTTER - 2, height, { class: "plate" }),
    head.pooling && text(x.left - 6, 14, "end", "entries read"),
    rows.map((row, i) => text(x.left - 6, bottom + i * ROW + 15, "end", row.name)));
  const { scrollLeft } = strip;
  show("trace-strip", figure(width, height, "tokens under their windows",
    drawEntries(x, head, entries, words.length), cells, drawn, mark, labels));
  // The fact comes last, so it is the one that stays in view where both do not fit.
  strip.scrollLeft = [mark ? source.at : null, shift.position].filter((at) => at !== null)
    .reduce((left, at) => scrolledTo(x, at, left, strip.clientWidth), scrollLeft);
  keepLabelsInView();
  const swatch = (stops, share) => box(1, 2, 20, 10, { fill: colour(stops, share) });
  show("trace-legend", legend(strip.clientWidth, [
    [swatch(GREENS, 0.75), "gates, in %"],
    [swatch(SEQUENTIAL, 0.75), "attention, in %"],
    run.measure === "share" && [swatch(SHARES, 0.85), "shares, in logits; orange is negative"],
    [patch("largest"), "largest source"],
    boundaryEntry(run.boundaries.length),
  ]));
  describeChart("trace", title, () => [
    [["position", "token", ...rows.map(({ name }) => name)],
      ...words.map((word, at) => [at, word, ...rows.map((row) => cellNumber(row, row.values[at]))])],
    [["entry", "read", "kept"], ...Object.entries(entries).map(([entry, { read, kept }]) =>
      [entry, amount(read, PERCENT), kept ? "yes" : "no"])],
  ]);
}

// The token that the head takes most from, and the entry that it reads most.
function traceReadout(run, head, dots) {
  const [{ tokens }, { rows, entries }] = [run.shifts[dots], head.shifts[dots]];
  const found = sourceOf(run, rows);
  const said = Object.entries(entries).find(([, { says }]) => says);
  const size = amount(found.value, found.row.share ? LOGITS : PERCENT);
  return [
    found.value > 0
      ? [`${head.name} takes most from `, tokenChip(tokens[found.at], "source"),
        ` at position ${found.at}: ${size} (${found.row.name}).`]
      : `${head.name} adds nothing to this answer directly.`,
    said && [` Entry ${said[0]}, which it reads most, would make it say `,
      tokenChip(said[1].says), "."],
  ];
}
