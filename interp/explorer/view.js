// What is chosen, and the address that holds it. Names stand there, so a link outlives a rebuild.

const MODELS = JSON.parse($("data").textContent);
const KINDS = [
  "diagnosis", "remedies", "knockouts", "cycle", "gates", "attribution", "circuit", "trace",
];

// `run` and `condition` say whose rows the prompt and the profile show, and each of KINDS is the
// result in another panel. `gatesOf` is a KV head's name, or a knockout and its result.
// `phase` counts modulo `modulus`. `traceHead` is null while the trace follows its largest source.
const state = { phase: 0, example: 0, order: "effect" };

const runsOf = (kind) => state.model.runs.filter((run) => run.kind === kind);
const scoredRuns = () => state.model.runs.filter((run) => run.examples);
const panelName = (section) => section.id.replace("-panel", "");
const cleanOf = (run) => run.conditions[0];
const headName = (gate) => `L${gate.layer}H${gate.head}`;
const kvHeads = () => [...new Set(state.gates?.gates.map(headName))];

function chooseModel(model) {
  Object.assign(state, { model, run: null, condition: null, gatesOf: null });
  for (const kind of KINDS) state[kind] = runsOf(kind)[0];
  chooseTrace(state.trace);
  const first = state.circuit ?? state.trace ?? state.attribution ?? state.remedies;
  if (scoredRuns().length) choose(scoredRuns()[0]);
  else if (first) choosePhase(first.phase ?? first.shifts?.[0].phase ?? 0, first.modulus);
  chooseGates(state.gates);
  if (state.diagnosis) chooseDiagnosis(state.diagnosis);
}

const labelled = (label) => state.model.runs.find((run) => run.label === label);

// The other panels go to its steps, and to its weakest phase.
function chooseDiagnosis(run) {
  const steps = Object.values(run.parts).map(labelled);
  for (const step of [...steps, run]) state[step.kind] = step;
  const { value } = run.profile;
  choose(labelled(run.parts.profile), undefined, value.indexOf(Math.min(...value)));
}

function chooseStep(run) {
  if (run.examples) choose(run);
  else state[run.kind] = run;
  state.panel = { measure: "profile", knockouts: "map" }[run.kind] ?? run.kind;
}

function choose(run, condition = cleanOf(run), phase = null) {
  Object.assign(state, { run, condition, [run.kind]: run });
  choosePhase((phase ?? state.phase) % run.modulus, run.modulus);
  if (!run.examples.includes(state.example)) state.example = run.examples[0];
}

// Every panel that has this phase goes to it.
function choosePhase(phase, modulus = state.modulus) {
  if (state.run && modulus !== state.run.modulus) return;
  Object.assign(state, { phase, modulus });
  const fits = (run) => run?.modulus === modulus && run.phase === phase;
  if (!fits(state.circuit)) state.circuit = runsOf("circuit").find(fits) ?? state.circuit;
  if (state.trace?.modulus === modulus) {
    state.dots = state.trace.shifts.findIndex((shift) => shift.phase === phase);
  }
}

function chooseDots(dots) {
  state.dots = dots;
  choosePhase(state.trace.shifts[dots].phase, state.trace.modulus);
}

function chooseCircuit(run) {
  state.circuit = run;
  choosePhase(run.phase, run.modulus);
}

const tracedHead = () => state.traceHead ??
  state.trace.heads.find(({ name }) => name === state.trace.shifts[state.dots].largest);

function chooseKnockout(run, knockout, phase) {
  choose(run, knockout, phase);
  state.gatesOf = { run, knockout };
}

function chooseGates(run) {
  state.gates = run;
  if (run && !state.gatesOf?.knockout && !kvHeads().includes(state.gatesOf)) {
    state.gatesOf = headName(run.gates.find(({ kind }) => kind !== "uniform") ?? run.gates[0]);
  }
}

function chooseTrace(trace) {
  Object.assign(state, { trace, traceHead: null, dots: 0 });
}

function address() {
  const { model, run, condition, gatesOf } = state;
  const fields = {
    model: model.name,
    ...(run && { result: run.label, edit: condition.name, phase: state.phase, example: state.example }),
    ...(!run && { phase: state.phase }),
    ...Object.fromEntries(KINDS.filter((kind) => runsOf(kind).length > 1)
      .map((kind) => [kind, state[kind].label])),
    ...(state.knockouts && { order: state.order }),
    ...(gatesOf?.knockout ? { "gates-of": gatesOf.knockout.name, in: gatesOf.run.label } : {}),
    ...(typeof gatesOf === "string" && { "kv-head": gatesOf }),
    ...(state.traceHead && { head: state.traceHead.name }),
    ...(state.trace && { dots: state.dots }),
    ...(state.panel && { panel: state.panel }),
  };
  return `#${new URLSearchParams(fields)}`;
}

// Take the view from an address. Gives what it names that this page does not have.
function restore(hash) {
  const [fields, unknown] = [new URLSearchParams(hash.slice(1)), []];
  function pick(field, choices = [], nameOf = (choice) => choice.label ?? choice.name ?? choice) {
    const found = choices.find((choice) => String(nameOf(choice)) === fields.get(field));
    if (fields.has(field) && found === undefined) unknown.push(`${field} “${fields.get(field)}”`);
    return found;
  }
  Object.assign(state, { phase: 0, example: 0, order: "effect" });
  chooseModel(pick("model", MODELS) ?? MODELS[0]);
  if (unknown.length) return unknown;
  for (const kind of KINDS) state[kind] = pick(kind, runsOf(kind)) ?? state[kind];
  const run = pick("result", scoredRuns()) ?? state.run;
  if (run) {
    choose(run, pick("edit", run.conditions), pick("phase", range(run.modulus)));
    state.example = pick("example", run.examples) ?? state.example;
  }
  state.order = pick("order", ["effect", "layer"]) ?? state.order;
  const among = pick("in", runsOf("knockouts"));
  const knockout = pick("gates-of", among?.conditions.slice(1));
  state.gatesOf = knockout ? { run: among, knockout } : pick("kv-head", kvHeads());
  chooseGates(state.gates);
  chooseTrace(state.trace);
  state.traceHead = pick("head", state.trace?.heads) ?? null;
  choosePhase(run ? state.phase : pick("phase", range(state.modulus ?? 0)) ?? state.phase);
  const dots = pick("dots", range(state.trace?.modulus ?? 0));
  if (dots !== undefined) chooseDots(dots);
  state.panel = pick("panel", [...document.querySelectorAll("section")].map(panelName));
  return unknown;
}

// A `step` can be undone with Back. In a notebook's frame the page has no address.
function remember(step) {
  show("notice");
  if (location.protocol === "about:" || address() === location.hash) return;
  history[step ? "pushState" : "replaceState"]({}, "", address());
}
