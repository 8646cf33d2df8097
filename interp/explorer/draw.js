// Elements, numbers, colours and axes that all panels share. Text only ever enters as text nodes.

const $ = (id) => document.getElementById(id);
const range = (count) => Array.from({ length: count }, (_, i) => i);
const mod = (x, n) => ((x % n) + n) % n;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const text = (x, y, kind, words) => shape("text", { x, y, class: kind }, words);
const line = (x1, y1, x2, y2, kind = "") => shape("line", { x1, y1, x2, y2, class: kind });
const box = (x, y, width, height, more) => shape("rect", { x, y, width, height, ...more });
// With a view box, a figure shrinks to fit a printed page.
const sized = (width, height) => ({ width, height, viewBox: `0 0 ${width} ${height}` });
const figure = (width, height, label, ...children) =>
  shape("svg", { ...sized(width, height), role: "img", "aria-label": label }, children);

function show(id, ...children) {
  $(id).replaceChildren();
  filled($(id), {}, children);
}

// By the same steps as `Units.number`, which rounds a half to the even digit.
function number(value, units, signed = false) {
  if (value === null) return "n/a";
  const places = units.proportion ? 1 : 2;
  const exact = Math.abs(value) * 10 ** places;
  const whole = exact % 1 === 0.5 ? 2 * Math.round(exact / 2) : Math.round(exact);
  return (value < 0 && whole ? "−" : signed ? "+" : "") + (whole / 10 ** places).toFixed(places);
}

const PERCENT = { proportion: true, level: "%" };
const LOGITS = { proportion: false, level: "logits" };

const amount = (value, units) => number(value, units) + (units.proportion ? "" : " ") + units.level;
const span = (ends, units, signed) => `[${ends.map((x) => number(x, units, signed)).join(", ")}]`;
const clipped = (words, most) =>
  [...words].length > most ? [...words].slice(0, most - 1).join("") + "…" : words;

// ColorBrewer's RdBu and Blues, which the saved figures use.
const DIVERGING = ["67001f", "d6604d", "fddbc7", "f7f7f7", "d1e5f0", "4393c3", "053061"];
const SEQUENTIAL = ["f7fbff", "c6dbef", "6baed6", "2171b5", "08306b"];
// Greens and PuOr, for a trace's gates and shares.
const GREENS = ["f7fcf5", "c7e9c0", "74c476", "238b45", "00441b"];
const SHARES = ["7f3b08", "e08214", "fee0b6", "f7f7f7", "d8daeb", "8073ac", "2d004b"];

function colour(stops, share) {
  const at = Math.min(1, Math.max(0, share)) * (stops.length - 1);
  const low = Math.min(stops.length - 2, Math.floor(at));
  const part = (stop, i) => parseInt(stops[stop].slice(2 * i, 2 * i + 2), 16);
  const mixed = range(3).map((i) => part(low, i) + (at - low) * (part(low + 1, i) - part(low, i)));
  return `rgb(${mixed.map(Math.round).join(", ")})`;
}

// A coloured cell of a map, with as many of its digits as fit. `share` is its place on the scale.
function heatCell(x, y, width, height, stops, share, exact) {
  const dark = [DIVERGING, SHARES].includes(stops) ? Math.abs(share - 0.5) > 0.3 : share > 0.6;
  const rounded = [1, 0].map((places) =>
    Number(exact.replace("−", "-")).toFixed(places).replace(/^-(?=[0.]+$)/, "").replace("-", "−"));
  const words = exact && [exact, ...rounded].find((each) => 5.6 * each.length <= width);
  return [
    box(x, y, width, height, { class: "heat", fill: colour(stops, share) }),
    words &&
      text(x + width / 2, y + height / 2 + 3.5, `middle small ${dark ? "light" : ""}`, words),
  ];
}

// A bar of colours from `left` to `right`, with the ticks spread evenly under it.
function colourBar(left, right, stops, ticks, label) {
  const steps = 41;
  const step = (right - left) / steps;
  const anchor = (i) => (i === 0 ? "" : i === ticks.length - 1 ? "end" : "middle");
  return figure(right + 2, 44, `${label}, from ${ticks[0]} to ${ticks.at(-1)}`,
    text((left + right) / 2, 11, "middle", label),
    range(steps).map((i) =>
      box(left + i * step, 16, step + 0.5, 10, { fill: colour(stops, i / (steps - 1)) })),
    ticks.map((tick, i) =>
      text(left + (i * (right - left)) / (ticks.length - 1), 38, `tick ${anchor(i)}`, tick)));
}

// Equal columns for phases or slots.
function columns(left, right, count) {
  const step = (right - left) / count;
  const start = (i) => left + i * step;
  return { left, right, count, step, start, centre: (i) => start(i + 0.5) };
}

const bands = (x, which, top, height, kind) =>
  which.map((i) => box(x.start(i), top, x.step, height, { class: kind }));

function columnAxis(x, y, label) {
  const every = 2 ** Math.max(0, Math.ceil(Math.log2((x.count > 100 ? 28 : 18) / x.step)));
  return [
    line(x.left, y, x.right, y, "axis"),
    range(x.count).filter((i) => i % every === 0)
      .map((i) => text(x.centre(i), y + 14, "middle", i)),
    text((x.left + x.right) / 2, y + 30, "middle", label),
  ];
}

const phaseAxis = (x, y) => columnAxis(x, y, `phase (position mod ${x.count})`);

const upright = (x, y, words) =>
  shape("text", { class: "middle", transform: `translate(${x} ${y}) rotate(-90)` }, words);

// A round step, of which about five cover this length.
function roundStep(length) {
  const rough = (length || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

// A vertical scale that covers `low` to `high` and ends on round numbers.
function valueAxis(x, top, bottom, low, high, label) {
  const step = roundStep(high - low);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first);
  const y = (value) => bottom - ((value / step - first) / count) * (bottom - top);
  const ticks = range(count + 1).map((i) => Number(((first + i) * step).toPrecision(6)));
  const marks = ticks.map((tick) => [
    line(x.left, y(tick), x.right, y(tick), "grid"),
    text(x.left - 5, y(tick) + 4, "end", String(tick).replace("-", "−")),
  ]);
  return { y, marks: [marks, upright(11, (top + bottom) / 2, label)] };
}

// At least `rows` high, so that the chart below it holds still as entries come and go.
function legend(width, entries, rows = 1) {
  let [x, row] = [0, 0];
  const drawn = entries.filter(Boolean).map(([mark, name]) => {
    const words = clipped(name, Math.floor((width - 28) / 6.4));
    const wide = 38 + 6.2 * words.length;
    if (x > 0 && x + wide - 12 > width) [x, row] = [0, row + 1];
    const at = `translate(${x} ${17 * row + 1})`;
    x += wide;
    return shape("g", { transform: at }, mark, text(26, 11, "", words));
  });
  return element("div", { class: "legend" },
    figure(width, 17 * Math.max(rows, row + 1), "legend", drawn));
}

const patch = (kind) => box(1, 2, 20, 10, { class: kind });
const boundaryEntry = (present) => present && [patch("boundary"), "window boundary"];
const dotEntry = (present) => present &&
  [shape("circle", { class: "dot", cx: 11, cy: 7, r: 3 }), "significant after correction"];
