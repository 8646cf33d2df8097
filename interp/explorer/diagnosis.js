// A diagnosis's answers, each with the steps behind it.

// `open` shows a step's own result.
function answerCard(run, { question, answer, lines, steps, table: cells }, open) {
  const step = ({ name, command }) => {
    const button = element("button", { type: "button", "data-step": name }, `See “${name}”`);
    button.addEventListener("click", () => open(run.parts[name]));
    return element("p", {}, name in run.parts && button, command && element("code", {}, command));
  };
  return element("div", { class: "card" },
    element("h3", {}, question),
    element("p", { class: "headline" }, answer),
    cells.length > 0 && element("div", { class: "scrolls" }, table(cells)),
    lines.map((words) => element("p", {}, words)),
    steps.length > 0 && element("div", { class: "steps" }, steps.map(step)));
}

// The profile, or else the recommended remedy beside the model as it is, on the same examples.
function diagnosisCurves({ profile, before, remedies }) {
  const remedy = remedies.find(({ recommended }) => recommended);
  if (!remedy) return [{ ...profile, name: "as it is", kind: "clean" }];
  return [
    { ...before, name: "as it is", kind: "clean" },
    { ...remedy, name: remedy.label, kind: "edited" },
  ];
}
