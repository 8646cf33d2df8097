// One prompt's tokens over the windows that pool them, and the answer measured on it.

const NARROWEST_CELL = 17;
const CHARACTER = 6.7;
const LONGEST_TOKEN = 12;
const MOST_LANES = 8;

function tokenText(run, id) {
  const words = run.sample?.texts[id];
  if (words === undefined) return `#${id}`;
  const visible = words.replaceAll("\n", "↵").replaceAll("\t", "⇥");
  return visible.trim() || "␣".repeat(visible.length);
}

const token = (run, id, kind = "") =>
  element("code", { class: `token ${kind}` }, tokenText(run, id));

const excerptOf = (run, example, phase) =>
  run.sample?.prompts.find((p) => p.example === example && p.position % run.modulus === phase);

// The windows that close within the prompt and touch the positions from `first` up to `stop`.
function windowsOver({ window, stride, offset }, first, stop, length) {
  const found = [];
  for (let entry = Math.max(0, Math.floor((first + offset) / stride)); ; entry++) {
    const end = (entry + 1) * stride - offset;
    if (end - window >= stop || end > length) return found;
    found.push({ entry, start: end - window, end });
  }
}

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
  const word = (id) => clipped(tokenText(run, id), LONGEST_TOKEN);
  // Sized for the whole sample, so that the slider does not make the page jump.
  const ids = run.sample.prompts.flatMap((p) => p.tokens).filter((id) => id !== null);
  const needed = CHARACTER * Math.max(...[...new Set(ids)].map((id) => word(id).length)) + 6;
  const level = needed <= x.step;
  const [top, tall] = [16, level ? 30 : needed + 6];
  const every = 2 ** Math.max(0, Math.ceil(Math.log2((String(run.length).length * 8) / x.step)));

  const cells = prompt.tokens.map((id, i) => {
    if (id === null) return null;
    const at = prompt.start + i;
    const role = at === prompt.position ? "key" : at === prompt.value_position ? "value" : "";
    return [
      run.boundaries.includes(at % run.modulus) && bands(x, [i], top, tall + 18, "boundary"),
      shape("g", { class: `cell ${role}`, "data-position": at },
        shape("title", {}, `position ${at}: ${tokenText(run, id)}`),
        box(x.start(i) + 1, top, x.step - 2, tall, { rx: 3 }),
        level
          ? text(x.centre(i), top + tall / 2 + 4, "middle", word(id))
          : upright(x.centre(i) + 4, top + tall / 2, word(id))),
      // Narrow neighbours' names lean away from each other.
      role && (x.step > 34
        ? text(x.centre(i), 11, "middle", role)
        : text(x.start(i + (role === "key")) + (role === "key" ? -2 : 2), 11,
          role === "key" ? "end" : "", role)),
      at % every === 0 && text(x.centre(i), top + tall + 13, "middle faint", at),
    ];
  });

  let y = top + tall + 30;
  const axisName = text(width / 2, y, "middle faint", "position in the prompt");
  const lanes = (run.windows ?? []).map((pooling) => {
    const deep = Math.min(MOST_LANES, Math.ceil(pooling.window / pooling.stride));
    const name = text(1, y + 15, "", poolingName(pooling));
    const windows = windowsOver(pooling, prompt.start, prompt.start + count, run.length);
    const bars = windows.map((each, i) => {
      // A window that goes on past the excerpt runs off the edge.
      const from = Math.max(-8, x.start(Math.max(0, each.start) - prompt.start) + 2);
      const to = Math.min(width + 8, x.start(each.end - prompt.start) - 2);
      const kind = ["", "one", "both"][held(each, prompt)];
      return shape("rect", {
        x: from, y: y + 21 + 14 * (i % deep), width: Math.max(0, to - from), height: 10, rx: 3,
        class: `window ${kind}`, "data-start": each.start, "data-end": each.end,
      }, shape("title", {}, `entry ${each.entry}: up to position ${each.end - 1}`));
    });
    y += 20 + 14 * deep;
    return shape("g", { class: "pooling" }, name, bars);
  });

  const entries = lanes.length ? [
    [patch("window both"), "pools key and value"],
    [patch("window one"), "pools one of them"],
    boundaryEntry(run.boundaries.length),
  ] : [];
  show("strip", figure(width, y + 4, "tokens and windows", cells, axisName, lanes));
  show("strip-legend", legend(entries));
  $("strip").scrollLeft = x.centre(prompt.position - prompt.start) - $("strip").clientWidth / 2;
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
  const [predicted, correct, logprob] = ["predicted", "correct", "logprob"].map(
    (column) => condition[column][example][phase]);
  const gold = run.gold[example][phase];
  return [
    token(run, predicted, "predicted"), " ",
    element("strong", {}, correct ? "✓ right" : "✗ wrong"),
    Boolean(correct) !== (predicted === gold) && " (judged on the whole reply)",
    "; the value ", token(run, gold, "gold"),
    ` has probability ${(100 * Math.exp(logprob)).toFixed(1)}%.`,
  ];
}

function drawPrompt(run, curves, example, phase) {
  const prompt = excerptOf(run, example, phase);
  const where = `The key is at position ${run.position[example][phase]} of ${run.length}.`;
  if (prompt) {
    drawStrip(run, prompt);
    show("where", where, sharing(run, prompt));
    show("ending", "The prompt ends … ", prompt.ending.map((id) => [token(run, id), " "]));
  } else {
    for (const id of ["strip", "strip-legend", "ending"]) show(id);
    show("where", where, " This result holds no prompt: run its command again to add one.");
  }
  show("answers", curves.map((curve) =>
    element("p", { class: `answer ${curve.kind}` },
      `Answer, ${curve.name}: `, answer(run, curve, example, phase))));
}
