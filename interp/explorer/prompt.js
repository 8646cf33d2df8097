// One prompt's tokens over the windows that pool them, and the answer measured on it.

const tokenText = (run, id) => (id === null ? "unknown" : run.sample?.texts[id] ?? `#${id}`);
const token = (run, id, kind) => tokenChip(tokenText(run, id), kind);

const excerptOf = (run, example, phase) =>
  run.sample?.prompts.find(
    (p) => p.example === example && (p.position + p.offset) % run.modulus === phase);

// The positions of the key and of the value's tokens, with their roles.
const rolesOf = (prompt) => Object.fromEntries([
  ...(prompt.key === null ? [[prompt.position, "key"]] : []),
  ...range(prompt.value_tokens).map((i) => [prompt.value_position + i, "value"]),
]);

// 2 if a window holds all of those, 1 if it holds some, and 0 if none.
function held({ start, end }, prompt) {
  const inside = Object.keys(rolesOf(prompt)).map((at) => start <= at && at < end);
  return inside.every(Boolean) + inside.some(Boolean);
}

const onGrid = (pooling, prompt) =>
  ({ ...pooling, offset: (pooling.offset + prompt.offset) % pooling.stride });

// Under a scheme, each chunk's shade is the share of layers that keep it.
function drawKept(x, y, pooling, prompt, length) {
  return [text(1, y + 15, "", "kept by this share of layers"),
    placedWindows(x, y + 21, 16, pooling, prompt.start, length).map(({ entry, place }) => {
      const share = prompt.kept[entry] ?? 0;
      return [shape("rect", { ...place, class: "entry kept", "data-share": share, fill: colour(GREENS, share) }),
        place.width > 30 && text(place.x + place.width / 2, place.y + 12,
          `middle ${share > 0.6 ? "light" : ""}`, `${Math.round(100 * share)}%`)];
    })];
}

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
  const words = prompt.tokens.map((id) => (id === null ? null : trimmed(tokenText(run, id))));
  const { cells, bottom } = tokenRow(x, 0, {
    ...run, words, start: prompt.start,
    room: roomFor([...ids].map((id) => trimmed(tokenText(run, id)))),
    roles: rolesOf(prompt), offset: prompt.offset,
  });

  let y = bottom + 12;
  const axisName = text(width / 2, y, "middle faint", "position in the prompt");
  const poolings = (run.windows ?? []).map((pooling) => onGrid(pooling, prompt));
  const lanes = poolings.map((pooling) => {
    const name = text(1, y + 15, "", poolingName(pooling));
    const bars = placedWindows(x, y + 21, 10, pooling, prompt.start, run.length).map((each) =>
      shape("rect", { ...each.place, class: `window ${["", "one", "both"][held(each, prompt)]}` },
        shape("title", {}, `entry ${each.entry}: up to position ${each.end - 1}`)));
    y += 20 + 14 * lanesOf(pooling);
    return shape("g", { class: "pooling" }, name, bars);
  });

  const kept = Object.keys(prompt.kept).length > 0 && drawKept(x, y, poolings[0], prompt, run.length);
  y += kept ? 40 : 0;
  const entries = lanes.length ? [
    [patch("window both"), `holds ${factOf(prompt)}`],
    [patch("window one"), "holds a part"],
    boundaryEntry(run.boundaries.length),
  ] : [];
  show("strip", figure(width, y + 4, "tokens and windows", cells, axisName, lanes, kept));
  show("strip-legend", legend($("strip").clientWidth, entries));
  $("strip").scrollLeft = x.centre(prompt.position - prompt.start) - $("strip").clientWidth / 2;
  describeChart("prompt", run.title, () => [[
    ["position", "phase", "token"],
    ...words.map((word, i) => [prompt.start + i, mod(prompt.start + i + prompt.offset, run.modulus), word])
      .filter((row) => row[2] !== null),
  ]]);
}

const factOf = (prompt) => (prompt.key === null ? "both the key and its value" : "the whole value");

function sharing(run, prompt) {
  if (!run.windows) return " This result does not know its model's windows.";
  if (!run.windows.length) return " This model pools nothing, so there are no windows.";
  const pooling = run.windows.find(({ window }) => window > 1);
  if (!pooling) return "";
  const windows = windowsOver(onGrid(pooling, prompt), prompt.position, prompt.position + 1, run.length);
  const together = windows.some((each) => held(each, prompt) === 2);
  return ` ${together ? "A" : "No"} window of ${pooling.window} holds ${factOf(prompt)}.`;
}

function keeping(run, prompt) {
  if (!Object.keys(prompt.kept).length) {
    return run.sample.prompts.some(({ kept }) => Object.keys(kept).length) &&
      " This result does not say which chunks are kept of this prompt.";
  }
  const stop = prompt.value_position + prompt.value_tokens;
  const shares = windowsOver(onGrid(run.windows[0], prompt), prompt.value_position, stop, Infinity)
    .map(({ entry }) => `${Math.round(100 * (prompt.kept[entry] ?? 0))}%`);
  return ` Its ${shares.length > 1 ? "chunks are" : "chunk is"} kept by ${shares.join(" and ")} of layers.`;
}

const verdictOn = (correct) => (correct === null ? element("strong", {}, "not judged")
  : element("strong", { class: correct ? "right" : "wrong" }, correct ? "✓ right" : "✗ wrong"));

// The row of this very prompt under one condition.
function answer(run, condition, example, phase) {
  const row = run.examples.indexOf(example);
  const [correct, logprob] = [condition.correct[row][phase], condition.logprob[row][phase]];
  const verdict = verdictOn(correct);
  const probability = logprob === null ? " has no known probability."
    : ` has probability ${amount(100 * Math.exp(logprob), PERCENT)}.`;
  // A user's own answers are not on the page unasked.
  if (run.gold === null) return [verdict, "; the value", probability];
  const [predicted, gold] = [condition.predicted[row][phase], run.gold[row][phase]];
  const prompt = excerptOf(run, example, phase);
  // A row has only the first token of a longer answer. The sample has all of it, and the clean reply.
  const more = (prompt ? prompt.value_tokens > 1 : run.subject === "code") && "…";
  const value = prompt?.answer ? tokenChip(prompt.answer, "gold") : [token(run, gold, "gold"), more];
  const reply = condition.name === cleanOf(run).name ? prompt?.reply ?? null : null;
  if (reply !== null) {
    const said = correct === 0 ? replyChip(reply, prompt.answer) : tokenChip(reply, "predicted");
    return [reply ? said : "nothing,", " ", verdict, "; the value ", value, probability];
  }
  return [
    token(run, predicted, "predicted"), more, " ", verdict,
    correct !== null && Boolean(correct) !== (predicted === gold) &&
      (more && !correct ? " after its first token" : " (judged on the whole reply)"),
    "; the value ", value, probability,
  ];
}

function drawPrompt(run, curves, example, phase) {
  const prompt = excerptOf(run, example, phase);
  const position = run.position[run.examples.indexOf(example)][phase];
  const where = `The ${run.subject} is at position ${position}${run.length ? ` of ${run.length}` : ""}.`;
  $("prompt").nextElementSibling.hidden = !prompt;
  if (prompt) {
    drawStrip(run, prompt);
    show("where", where, sharing(run, prompt), keeping(run, prompt));
    show("ending", "The prompt ends … ", prompt.ending.map((id) => token(run, id)));
  } else {
    for (const id of ["strip", "strip-legend", "ending"]) show(id);
    show("where", where, " This result holds no prompt here. Run its command again to add some; ",
      "for your own text or items, with ", state.model.keep_prompts, ".");
  }
  show("answers", curves.map((curve) =>
    element("p", { class: `answer ${curve.kind}` },
      `Answer, ${curve.name}: `, answer(run, curve, example, phase))));
}
