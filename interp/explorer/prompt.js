// One prompt's tokens over the windows that pool them, and the answer measured on it.

const tokenText = (run, id) => visible(run.sample?.texts[id] ?? `#${id}`);
const token = (run, id, kind) => tokenChip(tokenText(run, id), kind);

const excerptOf = (run, example, phase) =>
  run.sample?.prompts.find((p) => p.example === example && p.position % run.modulus === phase);

const held = ({ start, end }, prompt) =>
  [prompt.position, prompt.value_position].filter((at) => start <= at && at < end).length;

function poolingName({ window, stride, offset, layers }) {
  const adjacent = layers.length > 2 && layers.at(-1) - layers[0] === layers.length - 1;
  const listed = adjacent ? `${layers[0]}–${layers.at(-1)}` : layers.join(", ");
  const plural = layers.length > 1 ? "s" : "";
  const where = listed.length > 14 ? `${layers.length} layers` : `layer${plural} ${listed}`;
  return `window ${window}, stride ${stride}${offset ? `, offset ${offset}` : ""} (${where})`;
}

function drawStrip(run, prompt) {
  const count = prompt.tokens.length;
  const width = Math.max($("strip").clientWidth, count * NARROWEST_CELL);
  const x = columns(1, width - 1, count);
  // Sized for the whole sample, so that the slider does not make the page jump.
  const ids = new Set(run.sample.prompts.flatMap((p) => p.tokens).filter((id) => id !== null));
  const words = prompt.tokens.map((id) => (id === null ? null : tokenText(run, id)));
  const { cells, bottom } = tokenRow(x, 0, {
    ...run, words, start: prompt.start, room: roomFor([...ids].map((id) => tokenText(run, id))),
    roles: { [prompt.position]: "key", [prompt.value_position]: "value" },
  });

  let y = bottom + 12;
  const axisName = text(width / 2, y, "middle faint", "position in the prompt");
  const lanes = (run.windows ?? []).map((pooling) => {
    const name = text(1, y + 15, "", poolingName(pooling));
    const bars = placedWindows(x, y + 21, 10, pooling, prompt.start, run.length).map((each) =>
      shape("rect", { ...each.place, class: `window ${["", "one", "both"][held(each, prompt)]}` },
        shape("title", {}, `entry ${each.entry}: up to position ${each.end - 1}`)));
    y += 20 + 14 * lanesOf(pooling);
    return shape("g", { class: "pooling" }, name, bars);
  });

  const entries = lanes.length ? [
    [patch("window both"), "pools key and value"],
    [patch("window one"), "pools one of them"],
    boundaryEntry(run.boundaries.length),
  ] : [];
  show("strip", figure(width, y + 4, "tokens and windows", cells, axisName, lanes));
  show("strip-legend", legend($("strip").clientWidth, entries));
  $("strip").scrollLeft = x.centre(prompt.position - prompt.start) - $("strip").clientWidth / 2;
  describeChart("prompt", run.title, () => [[
    ["position", "phase", "token"],
    ...words.map((word, i) => [prompt.start + i, mod(prompt.start + i, run.modulus), word])
      .filter((row) => row[2] !== null),
  ]]);
}

function sharing(run, prompt) {
  if (!run.windows) return "";
  if (!run.windows.length) return " This model pools nothing, so there are no windows.";
  const pooling = run.windows.find(({ window }) => window > 1);
  if (!pooling) return "";
  const windows = windowsOver(pooling, prompt.position, prompt.position + 1, run.length);
  const together = windows.some((each) => held(each, prompt) === 2);
  return ` ${together ? "A" : "No"} window of ${pooling.window} holds both the key and its value.`;
}

// The row of this very prompt under one condition.
function answer(run, condition, example, phase) {
  const row = run.examples.indexOf(example);
  const [predicted, correct, logprob] = ["predicted", "correct", "logprob"].map(
    (column) => condition[column][row][phase]);
  const gold = run.gold[row][phase];
  return [
    token(run, predicted, "predicted"), " ",
    element("strong", {}, correct ? "✓ right" : "✗ wrong"),
    Boolean(correct) !== (predicted === gold) && " (judged on the whole reply)",
    "; the value ", token(run, gold, "gold"),
    ` has probability ${amount(100 * Math.exp(logprob), PERCENT)}.`,
  ];
}

function drawPrompt(run, curves, example, phase) {
  const prompt = excerptOf(run, example, phase);
  const position = run.position[run.examples.indexOf(example)][phase];
  const where = `The ${run.subject} is at position ${position}${run.length ? ` of ${run.length}` : ""}.`;
  $("prompt").nextElementSibling.hidden = !prompt;
  if (prompt) {
    drawStrip(run, prompt);
    show("where", where, sharing(run, prompt));
    show("ending", "The prompt ends … ", prompt.ending.map((id) => [token(run, id), " "]));
  } else {
    for (const id of ["strip", "strip-legend", "ending"]) show(id);
    show("where", where, run.length
      ? " This result holds no prompt here: run its command again to add one."
      : " A result holds no prompt that is made from your own text, or of codes or a moved grid.");
  }
  show("answers", curves.map((curve) =>
    element("p", { class: `answer ${curve.kind}` },
      `Answer, ${curve.name}: `, answer(run, curve, example, phase))));
}
