// The controls, the keyboard and the address, each of which changes the state.

// An arrow key or a slider makes many small moves, which Back should not go through one by one.
function onSlide(id, change) {
  $(id).addEventListener("input", () => {
    change(+$(id).value);
    render();
  });
  $(id).addEventListener("change", () => remember(false));
}

const onPick = (id, change) =>
  $(id).addEventListener("change", acting(() => change($(id).selectedIndex)));

onSlide("phase", choosePhase);
onSlide("shift", (step) => choose(state.cycle, shiftSteps()[step]));
onSlide("dots", chooseDots);
onPick("model", (i) => chooseModel(MODELS[i]));
onPick("diagnosis-run", (i) => chooseDiagnosis(runsOf("diagnosis")[i]));
onPick("remedies-run", (i) => (state.remedies = runsOf("remedies")[i]));
onPick("example", (i) => (state.example = state.run.examples[i]));
onPick("run", (i) => choose(scoredRuns()[i]));
onPick("cycle-run", (i) => choose(runsOf("cycle")[i]));
onPick("knockouts-run", (i) => choose(runsOf("knockouts")[i]));
onPick("order", () => (state.order = $("order").value));
onPick("gates-run", (i) => chooseGates(runsOf("gates")[i]));
onPick("kv-head", (i) => (state.gatesOf = kvHeads()[i]));
onPick("attribution-run", (i) => (state.attribution = runsOf("attribution")[i]));
onPick("circuit-run", (i) => chooseCircuit(runsOf("circuit")[i]));
onPick("trace-run", (i) => {
  chooseTrace(runsOf("trace")[i]);
  choosePhase(state.phase);
});
onPick("trace-follows", () => (state.traceHead = $("trace-follows").checked ? null : tracedHead()));
$("trace-strip").addEventListener("scroll", keepLabelsInView);
onPick("trace-head", (i) => (state.traceHead = state.trace.heads[i]));
$("miss").addEventListener("click", acting(() => {
  const misses = missesHere();
  state.example = misses.find((example) => example > state.example) ?? misses[0] ?? state.example;
}));
$("restore").addEventListener("click", acting(() => editIn(state.knockouts) && choose(state.knockouts)));
$("map").addEventListener("keydown", (event) => {
  const run = state.knockouts;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const row = rowAfter(event.key, editIn(run));
  if (isShortcut(event) || !(step || row)) return;
  event.preventDefault();
  if (row) chooseKnockout(run, row);
  else choose(run, editIn(run) ?? cleanOf(run), mod(state.phase + step, run.modulus));
  render();
});
$("map").addEventListener("keyup", () => remember(false));

for (const section of document.querySelectorAll("section")) {
  const name = panelName(section);
  const button = element("button", { id: `to-${name}`, type: "button" }, section.querySelector("h2").textContent);
  button.addEventListener("click", () => {
    state.panel = name;
    remember(true);
    goToPanel();
  });
  section.tabIndex = -1;
  $("panels").append(button);
}

// A closed table gives its room back.
for (const details of document.querySelectorAll(".tools details")) {
  details.addEventListener("toggle", () => {
    if (!details.open) laidOut = {};
    render();
  });
}

// The address names the panel that was used last. Should one above it grow after all, the page
// scrolls so that it stays where it was.
for (const type of ["click", "input", "change", "keydown", "keyup"]) {
  document.addEventListener(type, ({ target }) => {
    const section = target.closest?.("section");
    if (section) state.panel = panelName(section);
    const top = section?.getBoundingClientRect().top;
    const hold = () => section && state.panel === panelName(section) &&
      scrollBy(0, section.getBoundingClientRect().top - top);
    document.addEventListener(type, hold, { once: true });
  }, { capture: true });
}

// Back and Forward come with a state of ours, and put the page where it was by themselves.
function followAddress(event) {
  const unknown = restore(location.hash);
  show("notice", unknown.length > 0 &&
    `The address asks for ${unknown.join(", ")}, which this page does not have.`);
  render();
  if (state.panel && !unknown.length && !event?.state) goToPanel();
}

// A browser would put back the controls' old values on Back, and not the panels'.
for (const control of document.querySelectorAll("select, input")) control.autocomplete = "off";
addEventListener("popstate", followAddress);
addEventListener("pageshow", render);
followAddress();

// Figures are drawn at the size of the screen, so that their text stays legible on a phone.
new ResizeObserver(() => {
  if (laidOut.width !== document.body.clientWidth) requestAnimationFrame(render);
}).observe(document.body);
