// A row of tokens, and the windows that pool them. The prompt and the trace both draw with this.

const NARROWEST_CELL = 17;
const CHARACTER = 6.7;
const LONGEST_TOKEN = 12;
const MOST_LANES = 8;

const printable = (words) => words.replaceAll("\n", "↵").replaceAll("\t", "⇥")
  .replace(/[\x00-\x1f]/g, (control) => String.fromCharCode(0x2400 + control.charCodeAt(0)));

// Spaces too, which tell " the" from "the".
const spelt = (words) => printable(words).replaceAll(" ", "␣");

// For a narrow cell.
const trimmed = (words) => printable(words).trim() || spelt(words);

// The text as it is. Spaces at its ends could not be seen, so they are underlined.
const spaced = (words) => printable(words).split(/(^ +| +$)/)
  .map((part, i) => (i % 2 ? element("span", { class: "space" }, part) : part));

const tokenChip = (words, kind = "") => element("code", { class: `token ${kind}` }, spaced(words));

// A wrong reply is marked from where it leaves the right one.
function replyChip(reply, right) {
  const [said, lead] = [[...reply], reply.search(/\S|$/)];
  const wanted = [...right.trimStart()];
  const at = said.findIndex((letter, i) => i >= lead && letter !== wanted[i - lead]);
  if (at < 0) return tokenChip(reply, "predicted");
  return element("code", { class: "token predicted" }, spaced(said.slice(0, at).join("")),
    element("mark", {}, spaced(said.slice(at).join(""))));
}

// The room that the longest of these words needs along its line.
const roomFor = (words) =>
  6 + CHARACTER * words.reduce((most, word) => Math.max(most, clipped(word, LONGEST_TOKEN).length), 1);

// `words` stand from position `start` on, with null where there is no token. `roles` names some
// positions. Words are turned upright if they need more `room` than a column has.
function tokenRow(x, top, { words, start, roles, room, boundaries, modulus, offset = 0 }) {
  const level = room <= x.step;
  const tall = level ? 30 : room + 6;
  const digits = String(start + x.count).length;
  const every = 2 ** Math.max(0, Math.ceil(Math.log2((digits * 8) / x.step)));
  const cells = words.map((word, i) => {
    if (word === null) return null;
    const [at, short] = [start + i, clipped(word, LONGEST_TOKEN)];
    const role = roles[at] ?? "";
    return [
      boundaries.includes((at + offset) % modulus) && bands(x, [i], top + 16, tall + 18, "boundary"),
      shape("g", { class: `cell ${role}`, "data-position": at },
        shape("title", {}, `position ${at}: ${word}`),
        box(x.start(i) + 1, top + 16, x.step - 2, tall, { rx: 3 }),
        level
          ? text(x.centre(i), top + 20 + tall / 2, "middle", short)
          : upright(x.centre(i) + 4, top + 16 + tall / 2, short)),
      // Narrow neighbours' names lean away from each other.
      role && role !== roles[at - 1] && (x.step > 34
        ? text(x.centre(i), top + 11, "middle", role)
        : text(x.start(i + (role === "key")) + (role === "key" ? -2 : 2), top + 11,
          role === "key" ? "end" : "", role)),
      at % every === 0 && text(x.centre(i), top + tall + 29, "middle faint", at),
    ];
  });
  return { cells, bottom: top + tall + 34 };
}

// The windows that close within the prompt and touch the positions from `first` up to `stop`.
function windowsOver({ window, stride, offset }, first, stop, length) {
  const found = [];
  for (let entry = Math.max(0, Math.floor((first + offset) / stride)); ; entry++) {
    const end = (entry + 1) * stride - offset;
    if (end - window >= stop || end > length) return found;
    found.push({ entry, start: end - window, end });
  }
}

const lanesOf = ({ window, stride }) => Math.min(MOST_LANES, Math.ceil(window / stride));

// Each window with its place over columns that begin at position `start`. Overlapping windows take
// turns in lanes, and one that goes on past the columns runs off the edge.
const placedWindows = (x, top, tall, pooling, start, length) =>
  windowsOver(pooling, start, start + x.count, length).map((each, i) => {
    const from = Math.max(x.left - 8, x.start(Math.max(0, each.start) - start) + 2);
    const to = Math.min(x.right + 8, x.start(each.end - start) - 2);
    const place = {
      x: from, y: top + (tall + 4) * (i % lanesOf(pooling)), width: Math.max(0, to - from),
      height: tall, rx: 3, "data-start": each.start, "data-end": each.end,
    };
    return { ...each, place };
  });
