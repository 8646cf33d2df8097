// What charts share: choosing a phase, their numbers as a table, and a button that saves an SVG.

const STYLED = ["fill", "stroke", "stroke-width", "stroke-dasharray", "visibility"];
const TEXT_STYLED = [...STYLED, "font-family", "font-size", "font-weight", "text-anchor"];
const NOT_IN_XML = /[^\t\n\r\u0020-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

// For each chart, its title and a function that gives its tables, each with a first row of names.
const charts = new Map();

function describeChart(id, title, tables) {
  charts.set(id, { title, tables });
  showNumbers(id);
}

function table([names, ...rows]) {
  const cells = (tag, row) => element("tr", {}, row.map((cell) => element(tag, {}, cell)));
  return element("table", {}, cells("th", names), rows.map((row) => cells("td", row)));
}

// A click on a phase goes to `choose`, and so does an arrow key, which Back does not undo.
function phaseTargets(id, x, top, height, phase, choose) {
  const targets = bands(x, range(x.count), top, height, "target");
  if (!choose) return targets;
  targets.forEach((target, p) => target.addEventListener("click", () => choose(p, true)));
  filled($(id), { tabindex: 0, role: "group", "aria-label": "Arrow keys choose a phase" }, []);
  $(id).onkeydown = (event) => {
    const at = phase ?? 0;
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined || isShortcut(event)) return;
    event.preventDefault();
    choose(mod(to, x.count), false);
  };
  return targets;
}

const isShortcut = (event) => event.altKey || event.ctrlKey || event.metaKey;

function showNumbers(id) {
  const open = $(`${id}-numbers`).parentElement.open;
  show(`${id}-numbers`, open && charts.get(id)?.tables().map(table));
}

// Other programs do not have the page's style sheet, so each element takes its look along.
function withOwnStyles(drawn) {
  const copy = drawn.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  drawn.querySelectorAll("*").forEach((node, i) => {
    const style = getComputedStyle(node);
    for (const name of node.tagName === "text" ? TEXT_STYLED : STYLED) {
      const value = style.getPropertyValue(name);
      const [, rgb, opacity] = value.match(/^rgba\((.+), ([\d.]+)\)$/) ?? [];
      copies[i].setAttribute(name, rgb ? `rgb(${rgb})` : value);
      if (rgb) copies[i].setAttribute(`${name}-opacity`, opacity);
    }
  });
  copy.querySelector(".labels")?.removeAttribute("style");
  copy.querySelectorAll(".target, .frame").forEach((node) => node.remove());
  return copy;
}

// The chart's figures and headings, one under the other.
function asSvg(id) {
  const heading = (words, y) => shape("text",
    { x: 0, y, "font-family": "sans-serif", "font-size": 12, "font-weight": 700 }, words);
  const { title } = charts.get(id);
  let [width, height] = [7.5 * title.length, 22];
  const parts = [...$(id).querySelectorAll("svg, h3")].map((drawn) => {
    if (drawn.tagName === "H3") return heading(drawn.textContent, (height += 22) - 6);
    const part = filled(withOwnStyles(drawn), { y: height }, []);
    width = Math.max(width, drawn.width.baseVal.value);
    height += drawn.height.baseVal.value;
    return part;
  });
  const whole = figure(width, height, title,
    box(0, 0, width, height, { fill: "white" }), heading(title, 14), parts);
  return new XMLSerializer().serializeToString(whole).replace(NOT_IN_XML, "\ufffd");
}

function saveSvg(id) {
  const href = URL.createObjectURL(new Blob([asSvg(id)], { type: "image/svg+xml" }));
  element("a", { href, download: `${id}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

for (const { id } of document.querySelectorAll(".chart")) {
  const save = element("button", { id: `${id}-save`, type: "button" }, "Save SVG");
  const details = element("details", {},
    element("summary", { id: `${id}-open` }, "Numbers"),
    element("div", { id: `${id}-numbers`, class: "scrolls", tabindex: 0 }));
  save.addEventListener("click", () => saveSvg(id));
  details.addEventListener("toggle", () => showNumbers(id));
  $(id).after(element("div", { class: "tools" }, save, details));
}
