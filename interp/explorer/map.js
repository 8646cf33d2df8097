// The change in score for each knockout and phase.

const ROW = 22;
// Half a row is cut off, to show that the map scrolls.
const TALLEST = 15.5 * ROW;
// What is on the page now. A map can have thousands of rows, so it is rebuilt only when needed.
let built = {};

function mapRows(run, order) {
  const rows = run.conditions.slice(1);
  return rows.sort(order === "effect"
    ? (a, b) => a.rank - b.rank
    : (a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}

function buildMap(run, order, width, choose, title) {
  const rows = mapRows(run, order);
  const longest = Math.min(14, Math.max(...rows.map((row) => row.name.length)));
  const x = columns(32 + 7.5 * longest, width - 3, run.modulus);
  // The floor keeps noise from taking the darkest colours.
  const limit = rows.reduce((most, row) => Math.max(most, ...row.change.map(Math.abs)),
    run.units.proportion ? 10 : 0.01);
  const options = rows.map((row, i) => {
    const y = i * ROW;
    const option = shape("g", { id: `knockout-${i}`, role: "option", "aria-label": row.name },
      shape("title", {}, row.name),
      text(x.left - 6, y + ROW / 2 + 4, "end", clipped(row.name, longest)),
      row.change.map((change, p) => [
        box(x.start(p), y + 1, x.step, ROW - 1,
          { class: "change", fill: colour(DIVERGING, 0.5 + change / (2 * limit)) }),
        row.significant[p] > 0 &&
          shape("circle", { class: "dot", cx: x.centre(p), cy: y + ROW / 2, r: 2.5 }),
      ]),
      box(17, y + 1, x.right - 16, ROW - 1, { class: "frame" }));
    option.addEventListener("click", (event) => {
      const along = event.clientX - option.ownerSVGElement.getBoundingClientRect().left - x.left;
      built.selected = row; // Scrolling it into view would move the rows under the pointer.
      choose(row, along < 0 ? null : Math.min(x.count - 1, Math.floor(along / x.step)));
    });
    return option;
  });
  const height = rows.length * ROW + 2;
  const cursor = box(0, 0, x.step, height, { class: "cursor" });
  show("map", shape("svg", { ...sized(width, height), role: "presentation" },
    height > 40 && upright(11, Math.min(height, TALLEST) / 2, "knockout"), options, cursor));
  $("map").style.maxHeight = `${TALLEST}px`;
  $("map").scrollTop = 0;

  const ticks = [number(-limit, run.units), "0", number(limit, run.units, true)];
  const label = `change in ${run.units.name} (${run.units.difference})`;
  show("scale", colourBar(x.left, x.right, DIVERGING, ticks, label));
  show("map-axis",
    figure(width, 36, "phase", bands(x, run.boundaries, 1, 18, "boundary"), phaseAxis(x, 1)),
    legend(width, [dotEntry(true), boundaryEntry(run.boundaries.length)]));
  describeChart("knockouts", title, () => [[
    ["knockout", ...range(run.modulus)],
    ...rows.map(({ name, change, change_ci: ci, significant }) => [name, ...change.map((c, p) =>
      `${number(c, run.units, true)} ${span(ci[p], run.units, true)}${significant[p] ? " •" : ""}`)]),
  ]]);
  return { run, order, width, rows, options, cursor, x };
}

// `phase` is null if the prompt above belongs to a result with other phases.
function drawMap(run, order, selected, phase, choose, title) {
  const map = $("map");
  if (built.run !== run || built.order !== order || built.width !== map.clientWidth) {
    built = buildMap(run, order, map.clientWidth, choose, title);
  }
  const at = built.rows.indexOf(selected);
  built.options.forEach((option, i) => option.setAttribute("aria-selected", i === at));
  built.cursor.setAttribute("x", built.x.start(phase ?? 0));
  built.cursor.setAttribute("visibility", phase === null ? "hidden" : "visible");
  if (at < 0) return map.removeAttribute("aria-activedescendant");
  map.setAttribute("aria-activedescendant", built.options[at].id);
  if (built.selected !== selected) {
    const least = (at + 1) * ROW + 2 - map.clientHeight;
    map.scrollTop = Math.min(at * ROW, Math.max(map.scrollTop, least));
  }
  built.selected = selected;
}

// The row that a key moves the selection to, if it is a key of a list.
function rowAfter(key, selected) {
  const [at, last] = [built.rows.indexOf(selected), built.rows.length - 1];
  const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Enter: 0, " ": 0 };
  const to = { Home: 0, End: last }[key] ?? at + moves[key];
  return built.rows[Math.min(last, Math.max(0, to))];
}
