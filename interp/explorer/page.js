// What is chosen, the controls that change it, and the panels that follow.

const MODELS = JSON.parse($("data").textContent);
const MOST_GATES = 8;
const NARROWEST_PAGE = 220;

// `run` and `condition` say whose rows the prompt and the profile show. `knockouts`, `cycle` and
// `gates` are the results in the other panels, and `kvHead` overrides a knockout's own gates.
const state = { phase: 0, example: 0 };

const runsOf = (kind) => state.model.runs.filter((run) => run.kind === kind);
const scoredRuns = () => state.model.runs.filter((run) => run.kind !== "gates");
const cleanOf = (run) => run.conditions[0];
const editIn = (run) =>
  state.run === run && state.condition !== cleanOf(run) ? state.condition : null;
const phaseIn = (run) => (run.modulus === state.run.modulus ? state.phase : null);
const headName = (gate) => `L${gate.layer}H${gate.head}`;
const kvHeads = () => [...new Set(state.gates.gates.map(headName))];
const shiftSteps = () => state.cycle.conditions.toSorted((a, b) => (a.shift ?? 0) - (b.shift ?? 0));
const cleanCurve = (run) => ({ ...cleanOf(run), kind: "clean" });
const editedCurve = (edit) =>
  ({ ...edit, kind: "edited", name: "shift" in edit ? edit.name : `without ${edit.name}` });

function chooseModel(model) {
  Object.assign(state, { model, run: null, kvHead: null });
  for (const kind of ["knockouts", "cycle", "gates"]) state[kind] = runsOf(kind)[0];
  if (scoredRuns().length) choose(scoredRuns()[0]);
}

function choose(run, condition = cleanOf(run), phase = null) {
  Object.assign(state, { run, condition, [run.kind]: run });
  state.phase = (phase ?? state.phase) % run.modulus;
  state.example = Math.min(state.example, run.gold.length - 1);
  if (condition.writers) state.kvHead = null;
}

// A function that changes the state and then brings the page up to date.
const acting = (change) => (...given) => {
  change(...given);
  render();
};

function menu(id, labels, chosen) {
  const select = $(id);
  const same = select.length === labels.length && labels.every((x, i) => select[i].label === x);
  if (!same) show(id, labels.map((label) => element("option", {}, label)));
  select.selectedIndex = chosen;
  select.parentElement.hidden = labels.length < 2 && id !== "model";
}

const runMenu = (id, runs, run) => menu(id, runs.map(({ label }) => label), runs.indexOf(run));

function slider(id, count, at, words) {
  Object.assign($(id), { max: count - 1, value: at });
  $(id).setAttribute("aria-valuetext", words);
  show(`${id}-value`, words);
}

// Show a panel if there is a result for it; otherwise say which command makes one.
function panel(name, result, command, needsGates = false) {
  const [missing, body] = $(`${name}-panel`).querySelectorAll(".missing, .body");
  [missing.hidden, body.hidden] = [Boolean(result), !result];
  const advice = needsGates && state.model.pools === false
    ? ["This model pools nothing, so it has no gates."]
    : ["No result for this model. To add one, run ",
      element("code", {}, `python -m interp.${command} --model MODEL --out DIR`),
      " and include DIR in the report."];
  missing.replaceChildren(...(result ? [] : advice));
  return Boolean(result);
}

function renderPrompt() {
  const { run, phase, example } = state;
  panel("prompt", run, "measure");
  if (!panel("profile", run, "measure")) return;
  const { units, gap } = run;
  const curves = [cleanCurve(run), ...(editIn(run) ? [editedCurve(editIn(run))] : [])];
  slider("phase", run.modulus, phase, String(phase));
  menu("example", range(run.gold.length).map(String), example);
  runMenu("run", scoredRuns(), run);
  const seen = { ...run, ...editIn(run)?.grid, length: run.lengths[example] };
  drawPrompt(seen, curves, example, phase);
  drawProfile("profile", seen, curves, phase, acting((p) => (state.phase = p)));
  const readings = curves.map((curve) => `${curve.name} ${reading(curve, phase, units)}`);
  show("profile-readout", `Phase ${phase}: ${readings.join("; ")}.`);
  show("profile-note",
    `Bars and brackets are 95% intervals. The clean gap is ${number(gap.gap, units)} `,
    `${units.difference} ${span(gap.gap_ci, units)}; chance alone gives up to `,
    `${number(gap.null_gap, units)}. `,
    `${run.period ? `Period ${run.period}` : "No period detected"}. `,
    [run.setting, ...run.warnings].join(" "));
}

const answerHere = (run, edit) =>
  [` Example ${state.example} is answered `, answer(run, edit, state.example, state.phase)];

function renderShifts() {
  const run = state.cycle;
  if (!panel("shift", run, "cycle", true)) return;
  const [edit, steps, clean] = [editIn(run), shiftSteps(), cleanCurve(run)];
  slider("shift", steps.length, steps.indexOf(edit ?? cleanOf(run)),
    edit ? edit.name.replace("shift ", "") : "0");
  runMenu("cycle-run", runsOf("cycle"), run);
  const moved = (values) => values.map((_, p) => values[mod(p - edit.shift, run.modulus)]);
  const curves = edit
    ? [{ name: "predicted: clean, moved", kind: "moved", value: moved(clean.value),
      ci: moved(clean.ci) }, editedCurve(edit)]
    : [clean];
  const choosePhase = acting((p) => choose(run, edit ?? cleanOf(run), p));
  drawProfile("shifted", { ...run, ...edit?.grid }, curves, phaseIn(run), choosePhase);
  show("shift-readout", edit
    ? [`${edit.finding} R² is ${edit.r2?.toFixed(2) ?? "n/a"}, ` +
      `where a dead model would score ${edit.r2_if_dead?.toFixed(2) ?? "n/a"}.`,
      answerHere(run, edit)]
    : "Move the slider to shift the gates, or the windows.");
  show("shift-note",
    "If the gates set the phases, shifting all of them moves the profile as far. ",
    run.boundaries.length > 0 && "Only moving the windows takes the boundary along. ",
    run.setting);
}

function renderMap() {
  const run = state.knockouts;
  if (!panel("map", run, "ablate --all")) return;
  const [edit, { units }, { phase }] = [editIn(run), run, state];
  runMenu("knockouts-run", runsOf("knockouts"), run);
  $("restore").disabled = !edit;
  drawMap(run, $("order").value, edit, phaseIn(run), acting((row, p) => choose(run, row, p)));
  show("map-readout", edit
    ? [`Without ${edit.name}, ${units.name} at phase ${phase} changes by `,
      `${number(edit.change[phase], units, true)} ${units.difference} `,
      `${span(edit.change_ci[phase], units, true)}.`,
      edit.specialist && ` It is a confirmed specialist for phases ${edit.specialist.join(", ")}.`,
      answerHere(run, edit)]
    : "Click a row, or use the arrow keys, to knock it out and see its gates.");
  show("map-note", `${run.conditions.length - 1} knockout(s). `, run.setting);
}

function renderGates() {
  const run = state.gates;
  if (!panel("gates", run, "gates", true)) return;
  const knockout = !state.kvHead && state.knockouts && editIn(state.knockouts);
  const writes = (gate) => knockout.writers.some(
    ({ layer, head }) => gate.layer === layer && (head === null || head === gate.head));
  const heads = kvHeads();
  const usual = run.gates.find((gate) => gate.kind !== "uniform") ?? run.gates[0];
  const chosen = state.kvHead ?? headName(usual);
  const gates = run.gates.filter(knockout ? writes : (gate) => headName(gate) === chosen);
  const names = new Set(gates.map(headName));
  menu("kv-head", heads, names.size === 1 ? heads.indexOf([...names][0]) : -1);
  runMenu("gates-run", runsOf("gates"), run);
  const prompt = state.run && excerptOf(state.run, state.example, state.phase);
  show("gates-readout", knockout && [
    knockout.note,
    !gates.length && knockout.writers.length > 0 &&
      ` This result has no gate for ${knockout.name}.`,
    gates.length > MOST_GATES && ` The first ${MOST_GATES} of ${gates.length} gates are shown.`,
  ]);
  const width = $("gates").clientWidth;
  show("gates", gates.slice(0, MOST_GATES).map((gate) => drawGate(gate, width, prompt)));
  show("gates-note", "Gates are drawn unshifted, and are not this prompt's own. ",
    run.setting);
}

function render() {
  // A frame in a hidden notebook tab has no width yet, and is drawn once it has.
  if (document.body.clientWidth < NARROWEST_PAGE) return;
  menu("model", MODELS.map(({ name }) => name), MODELS.indexOf(state.model));
  renderPrompt();
  renderShifts();
  renderMap();
  renderGates();
}

const onSlide = (id, change) => $(id).addEventListener("input", acting(() => change(+$(id).value)));
const onPick = (id, change) =>
  $(id).addEventListener("change", acting(() => change($(id).selectedIndex)));

onSlide("phase", (phase) => (state.phase = phase));
onSlide("shift", (step) => choose(state.cycle, shiftSteps()[step]));
onPick("model", (i) => chooseModel(MODELS[i]));
onPick("example", (i) => (state.example = i));
onPick("run", (i) => choose(scoredRuns()[i]));
onPick("cycle-run", (i) => choose(runsOf("cycle")[i]));
onPick("knockouts-run", (i) => choose(runsOf("knockouts")[i]));
onPick("gates-run", (i) => Object.assign(state, { gates: runsOf("gates")[i], kvHead: null }));
onPick("kv-head", (i) => (state.kvHead = kvHeads()[i]));
$("order").addEventListener("change", render);
$("restore").addEventListener("click", acting(() => {
  choose(state.knockouts);
  $("map").focus(); // The button is about to be disabled, which would drop the focus.
}));
$("map").addEventListener("keydown", (event) => {
  const run = state.knockouts;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const row = rowAfter(event.key, editIn(run));
  if (event.altKey || event.ctrlKey || event.metaKey || !(step || row)) return;
  event.preventDefault();
  if (row) choose(run, row);
  else choose(run, editIn(run) ?? cleanOf(run), mod(state.phase + step, run.modulus));
  render();
});

chooseModel(MODELS[0]);
render();

// Figures are drawn at the size of the screen, so that their text stays legible on a phone.
let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth === document.body.clientWidth) return;
  drawnWidth = document.body.clientWidth;
  requestAnimationFrame(render);
}).observe(document.body);
