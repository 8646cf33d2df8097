// Each panel and its controls, drawn from the state and from nothing else.

const MOST_GATES = 8;
const NARROWEST_PAGE = 220;

const editIn = (run) =>
  state.run === run && state.condition !== cleanOf(run) ? state.condition : null;
const phaseIn = (run) => (run.modulus === state.modulus ? state.phase : null);
const shiftSteps = () => state.cycle.conditions.toSorted((a, b) => (a.shift ?? 0) - (b.shift ?? 0));
const cleanCurve = (run) => ({ ...cleanOf(run), kind: "clean" });
const editedCurve = (edit) => ({ ...edit, kind: "edited", name: edit.edited });
const titleOf = (run) => `${state.model.name}: ${run.label}`;
const missesOf = (run, example) =>
  range(run.modulus).filter((p) => state.condition.correct[run.examples.indexOf(example)][p] === 0);
const missesHere = () =>
  state.run.examples.filter((example) => missesOf(state.run, example).includes(state.phase));

// A function that changes the state, and then brings the page and its address up to date.
const acting = (change, step = true) => (...given) => {
  change(...given);
  render();
  remember(step);
};

const pickingPhase = (change) => (phase, step) => acting(change, step)(phase);

function menu(id, labels, chosen, values = labels) {
  const select = $(id);
  const same = select.length === labels.length && labels.every((x, i) => select[i].textContent === x);
  if (!same) show(id, labels.map((label, i) => element("option", { value: values[i] }, label)));
  select.selectedIndex = chosen;
  select.parentElement.hidden = labels.length < 2 && id.endsWith("run");
}

const runMenu = (id, runs, run) => menu(id, runs.map(({ label }) => label), runs.indexOf(run));

function slider(id, count, at, words) {
  Object.assign($(id), { max: count - 1, value: at });
  $(id).setAttribute("aria-valuetext", words);
  show(`${id}-value`, words);
}

// The command's own sentences, and then what was measured.
const note = (id, verdicts, ...more) => show(id,
  verdicts.map((words) => element("span", { class: "verdict" }, words)), element("span", {}, more));

const titled = (title, ...words) => element("span", {}, element("b", {}, `${title} `), words);

const guide = (id, { done, reading }) =>
  show(id, titled("What was done.", done), titled("How to read it.", reading));

// Show a panel if there is a result for it; otherwise say what makes one, or why nothing can.
function panel(name, result) {
  const [missing, body] = $(`${name}-panel`).querySelectorAll(".missing, .body");
  const advice = state.model.advice[name];
  [missing.hidden, body.hidden] = [Boolean(result), !result];
  $(`${name}-panel`).hidden = !result && !advice;
  $(`to-${name}`).hidden = !result;
  missing.replaceChildren(...(result || !advice ? []
    : [advice.words, ...(advice.command ? [element("code", {}, advice.command)] : [])]));
  return Boolean(result);
}

let answered = null;

function renderDiagnosis() {
  const run = state.diagnosis;
  if (!panel("diagnosis", run)) return;
  runMenu("diagnosis-run", runsOf("diagnosis"), run);
  const open = (label) => {
    acting(chooseStep)(labelled(label));
    goToPanel();
  };
  // Its buttons would lose the keyboard's focus if they were made again.
  if (answered !== run) show("diagnosis-answers", run.answers.map((x) => answerCard(run, x, open)));
  answered = run;
  const conditions = diagnosisCurves(run);
  drawProfile("diagnosis", { ...run, conditions }, conditions, phaseIn(run), pickIn(run), titleOf(run));
  note("diagnosis-note", run.verdicts.slice(run.answers.length), run.setting);
}

const pickIn = (run) => pickingPhase((p) => choosePhase(p, run.modulus));

function renderRemedies() {
  const run = state.remedies;
  if (!panel("remedies", run)) return;
  runMenu("remedies-run", runsOf("remedies"), run);
  show("remedies-heading", run.heading);
  guide("remedies-guide", run);
  drawCosts("costs", run, titleOf(run));
  drawPhaseMap("changes", run, phaseIn(run), pickIn(run), titleOf(run));
  show("remedies-rows", table(costTable(run.entries, run.units)));
  const [first, ...more] = [...run.verdicts, readoutHere(run)];
  show("remedies-readout", titled("What it found.", first));
  note("remedies-note", more, run.setting);
}

function renderPrompt() {
  const { run, phase, example } = state;
  panel("prompt", run);
  if (!panel("profile", run)) return;
  const { units, examples } = run;
  const curves = [cleanCurve(run), ...(editIn(run) ? [editedCurve(editIn(run))] : [])];
  slider("phase", run.modulus, phase, String(phase));
  const named = (each, misses = missesOf(run, each)) =>
    misses.length ? `${each}: misses at ${clipped(misses.join(", "), 20)}` : String(each);
  menu("example", examples.map((each) => named(each)), examples.indexOf(example), examples);
  $("miss").setAttribute("aria-disabled", !missesHere().length);
  runMenu("run", scoredRuns(), run);
  const seen = {
    ...run, ...editIn(run)?.grid,
    length: excerptOf(run, example, phase)?.length ?? run.lengths[examples.indexOf(example)],
    title: `${state.model.name}: example ${example} at phase ${phase}`,
  };
  drawPrompt(seen, curves, example, phase);
  show("held", `The page holds ${examples.length} of this result's ${run.measured} examples: the `,
    "first, and a miss for each phase that has one. The charts are over all of them.");
  drawProfile("profile", seen, curves, phase, pickIn(run), titleOf(run));
  const readings = curves.map((curve) => `${curve.name} ${reading(curve, phase, units)}`);
  show("profile-readout", `Phase ${phase}: ${readings.join("; ")}.`);
  const whose = editIn(run) ? ["The clean curve:"] : [];
  note("profile-note", [...whose, ...run.profile], run.setting);
}

const answerHere = (run, edit) =>
  [` Example ${state.example} is answered `, answer(run, edit, state.example, state.phase)];

function renderShifts() {
  const run = state.cycle;
  if (!panel("shift", run)) return;
  const [edit, steps, clean] = [editIn(run), shiftSteps(), cleanCurve(run)];
  slider("shift", steps.length, steps.indexOf(edit ?? cleanOf(run)),
    edit ? edit.name.replace("shift ", "") : "0");
  runMenu("cycle-run", runsOf("cycle"), run);
  guide("shift-guide", run);
  show("shift-meaning", edit?.meaning ?? "Move the slider to see a shift.",
    !run.gate && run.moved_layer === null && " To draw the gate, run this result's command again.");
  $("moved").nextElementSibling.hidden = !run.gate && run.moved_layer === null;
  if (run.gate) drawMovedGate("moved", run.gate, clean, edit, titleOf(run));
  else if (run.moved_layer !== null) drawMovedWindows("moved", run, edit, titleOf(run));
  else show("moved");
  const moved = (values) => values.map((_, p) => values[mod(p - edit.shift, run.modulus)]);
  const curves = edit
    ? [{ name: "predicted: clean, moved", kind: "moved", value: moved(clean.value),
      ci: moved(clean.ci) }, editedCurve(edit)]
    : [clean];
  const pick = pickingPhase((p) => choose(run, edit ?? cleanOf(run), p));
  const seen = { ...run, ...edit?.grid, leftOut: edit?.fit?.left_out };
  drawProfile("shifted", seen, curves, phaseIn(run), pick, titleOf(run));
  drawFit("shift-fit", edit?.fit);
  show("shift-readout", edit && [edit.finding, answerHere(run, edit)]);
  note("shift-note", run.verdicts.filter((words) => !edit || !words.endsWith(edit.finding)), run.setting);
}

function renderMap() {
  const run = state.knockouts;
  if (!panel("map", run)) return;
  const [edit, { units }, { phase }] = [editIn(run), run, state];
  runMenu("knockouts-run", runsOf("knockouts"), run);
  $("order").value = state.order;
  $("restore").setAttribute("aria-disabled", !edit);
  const chooseRow = acting((row, p) => chooseKnockout(run, row, p));
  drawMap(run, state.order, edit, phaseIn(run), chooseRow, titleOf(run));
  guide("map-guide", run);
  renderGroup(run, edit ?? run.conditions.find(({ rank }) => rank === 0));
  show("map-readout", edit
    ? [`${edit.edited.replace(/^./, (first) => first.toUpperCase())}, ${units.name} at phase `,
      `${phase} changes by ${number(edit.change[phase], units, true)} ${units.difference} `,
      `${span(edit.change_ci[phase], units, true)}.`,
      edit.random && ` Random groups change it by ${number(edit.random[phase], units, true)}.`,
      edit.group && ` ${edit.group}`,
      edit.specialist && ` It is a confirmed specialist for phases ${edit.specialist.join(", ")}.`,
      answerHere(run, edit)]
    : "Click a row, or use the arrow keys, to knock it out and see its gates.");
  note("map-note", run.verdicts, `${run.conditions.length - 1} knockout(s). `, run.setting);
}

// A group of channels, beside random groups of as many.
function renderGroup(run, group) {
  $("group-box").hidden = !group.random;
  if (!group.random) return;
  const curves = [
    { name: "random groups of as many", kind: "moved", value: group.random, ci: [] },
    { name: group.edited, kind: "edited", value: group.change, ci: group.change_ci },
  ];
  const ends = [0, ...run.conditions.slice(1).flatMap((each) => [...each.change_ci.flat(), ...each.random])];
  const { name, difference } = run.units;
  const units = { name: `change in ${name}`, label: `change (${difference})`, level: difference };
  const pick = pickingPhase((p) => chooseKnockout(run, group, p));
  drawProfile("group", { ...run, ends, units }, curves, phaseIn(run), pick, titleOf(run));
}

function renderGates() {
  const run = state.gates;
  if (!panel("gates", run)) return;
  const { knockout } = state.gatesOf;
  const writes = (gate) => knockout.writers.some(
    ({ layer, head }) => gate.layer === layer && (head === null || head === gate.head));
  const gates = run.gates.filter(knockout ? writes : (gate) => headName(gate) === state.gatesOf);
  const names = new Set(gates.map(headName));
  menu("kv-head", kvHeads(), names.size === 1 ? kvHeads().indexOf([...names][0]) : -1);
  runMenu("gates-run", runsOf("gates"), run);
  const prompt = state.run && excerptOf(state.run, state.example, state.phase);
  show("gates-readout", knockout && [
    knockout.note,
    !gates.length && knockout.writers.length > 0 &&
      ` This result has no gate for ${knockout.name}.`,
    gates.length > MOST_GATES && ` The first ${MOST_GATES} of ${gates.length} gates are shown.`,
  ]);
  const [width, shown] = [$("gates").clientWidth, gates.slice(0, MOST_GATES)];
  const slots = (gate) => (gate.branch === "indexer" ? [] : knockout?.writers ?? [])
    .flatMap((each) => (each.layer === gate.layer ? each.slots ?? [] : []));
  show("gates", shown.map((gate) => drawGate(gate, width, prompt, slots(gate))));
  describeChart("gates", titleOf(run), () => shown.map(gateTable));
  note("gates-note", run.verdicts,
    "Gates are means over windows, drawn unshifted, and are not this prompt's own. ", run.setting);
}

const otherPhases = (run) => phaseIn(run) === null &&
  `This result counts phases mod ${run.modulus}, so it has no phase ${state.phase} mod ${state.modulus}.`;

const readoutHere = (run) => otherPhases(run) || run.readouts[state.phase];

function renderAttribution() {
  const run = state.attribution;
  if (!panel("attribution", run)) return;
  runMenu("attribution-run", runsOf("attribution"), run);
  guide("attribution-guide", run);
  drawPhaseMap("attribution", run, phaseIn(run), pickIn(run), titleOf(run));
  show("attribution-readout", titled("What it found.", readoutHere(run)));
  note("attribution-note", run.verdicts, run.setting);
}

function renderCircuit() {
  const run = state.circuit;
  if (!panel("circuit", run)) return;
  runMenu("circuit-run", runsOf("circuit"), run);
  const none = phaseIn(run) !== run.phase && ` This page has no circuit for phase ${state.phase}.`;
  guide("circuit-guide", run);
  show("circuit-readout", titled("What it found.", run.headline, none));
  drawCircuit(run, titleOf(run));
  drawProfile("circuit-profile", run, run.conditions, run.phase, null, titleOf(run));
  note("circuit-note", run.verdicts, run.setting);
}

function renderTrace() {
  const { trace: run, dots } = state;
  if (!panel("trace", run)) return;
  const [shift, head] = [run.shifts[dots], tracedHead()];
  $("trace-follows").checked = !state.traceHead;
  show("trace-phase", otherPhases(run));
  slider("dots", run.shifts.length, dots, `+${dots}: phase ${shift.phase}`);
  const named = ({ name, size }) =>
    (run.measure === "share" && size >= 0.1 ? `${name} (up to ${amount(size, LOGITS)})` : name);
  menu("trace-head", run.heads.map(named), run.heads.indexOf(head), run.heads.map(({ name }) => name));
  runMenu("trace-run", runsOf("trace"), run);
  drawTrace(run, head, dots, `${state.model.name}: ${head.name} at phase ${shift.phase}`);
  show("trace-answer", "The model says ", tokenChip(shift.predicted, "predicted"), " ",
    verdictOn(shift.correct), "; ", tokenChip(run.answer, "gold"),
    ` has probability ${amount(100 * shift.probability, PERCENT)}.`);
  show("trace-readout", traceReadout(run, head, dots));
  note("trace-note", run.verdicts,
    "A gate is a token's weight in its window's entry. Attention and shares are the last token's. ",
    run.heads.length < run.traced &&
      `The page holds the ${run.heads.length} of ${run.traced} heads that matter most.`);
}

// No panel ever shrinks, which would move whatever is under it.
function holdHeights() {
  const boxes = [...document.querySelectorAll("main, section")];
  const heights = boxes.map((each) => each.getBoundingClientRect().height);
  boxes.forEach((each, i) => (each.style.minHeight = `${heights[i]}px`));
}

// Give the upper panels the room of their tallest views, so that they do not grow later either.
function makeRoom() {
  for (const each of document.querySelectorAll("main, section")) each.style.minHeight = "";
  const chosen = { ...state };
  for (const run of scoredRuns()) {
    const wordiest = run.conditions.toSorted((a, b) => b.name.length - a.name.length);
    for (const condition of run.kind === "cycle" ? wordiest : wordiest.slice(0, 2)) {
      for (const phase of [0, run.modulus - 1]) {
        choose(run, condition, phase);
        renderPrompt();
        renderShifts();
        holdHeights();
      }
    }
  }
  Object.assign(state, chosen);
  document.querySelector("main").style.minHeight = "";
}

// The keyboard goes along, to the control that the panel is worked with.
function goToPanel() {
  const section = $(`${state.panel}-panel`);
  const control = section.querySelector("[data-main]");
  (control?.checkVisibility() ? control : section).focus({ preventScroll: true });
  section.scrollIntoView();
}

let laidOut = {};

function render() {
  const width = document.body.clientWidth;
  // A frame in a hidden notebook tab has no width yet, and is drawn once it has.
  if (width < NARROWEST_PAGE) return;
  menu("model", MODELS.map(({ name }) => name), MODELS.indexOf(state.model));
  show("opening", !state.diagnosis && state.model.opening);
  const panels = [renderDiagnosis, renderPrompt, renderShifts, renderMap, renderGates,
    renderAttribution, renderCircuit, renderRemedies, renderTrace];
  if (laidOut.model !== state.model || laidOut.width !== width) {
    laidOut = { model: state.model, width };
    for (const draw of panels) draw();
    makeRoom();
  }
  for (const draw of panels) draw();
  $("panels").hidden = $("panels").querySelectorAll(":not([hidden])").length < 3;
  holdHeights();
}
