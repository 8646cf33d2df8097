"""The paper's 128K prompt: an instruction, prose, the records, a little more prose, a question."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from interp.errors import InterpError
from interp.tasks.haystacks import Stems
from interp.tasks.lexicon import Lexicon, Reader
from interp.tasks.long import LongSuite
from interp.tasks.needles import Haystack
from interp.tasks.prose import Prose
from interp.tasks.tokenizer import HubTokenizer
from interp.tasks.wording import EXAMPLES, KEY, Wording
from interp.tasks.words import FILLER

TARGET, FEWEST_FOR_TARGET = 248, 500
_FIRST_ID = 10_000
_ENDS = ("。", ".", ";", "\n")
_SAMPLES, _FEWEST_PAIRS = 3, 64
# The paper's layer knockout edits this many last tokens.
_KNOCKOUT_POSITIONS = 16
# Prose beyond what one prompt takes, from which fillers are drawn.
_SPARE_PROSE = 4096
_WORDS_AT_A_TIME = 2048


@dataclass(frozen=True)
class Frame:
    """The tokens around the records. The key goes between each two parts of ``question``."""

    instruction: tuple[int, ...]
    question: tuple[tuple[int, ...], ...]
    prose: Prose
    # Whether keys and values stay whole after a space too, as the paper's do.
    by_rule: bool
    # Whether any of the words are a user's.
    is_own: bool

    @property
    def length(self) -> int:
        return len(self.instruction) + len(self.asking(0))

    def asking(self, key: int) -> list[int]:
        return [token for part in self.question for token in (key, *part)][1:]


def lexicon_and_frame(
    tokenizer: HubTokenizer, wording: Wording, records: int, length: int
) -> tuple[Lexicon, Frame]:
    """Keys and values are alphabetic tokens that stay whole in a record that has no spaces."""
    reader = Reader(tokenizer)
    link, spacer = reader.inside(":"), reader.singles([FILLER, "-", ",", "and"])
    mark = next((mark for mark in _ENDS if len(reader.inside(mark)) == 1), None)
    if mark is None or len(link) != 1 or not spacer:
        raise InterpError("this tokenizer has no single tokens for a record's marks: use task ids")
    prose = Prose.of(reader, length + _SPARE_PROSE, wording.prose)
    question = tuple(map(reader.inside, f"\n\n{wording.question}".split(KEY)))
    around = [reader.inside(wording.instruction), *question, prose.tokens.tolist()]
    pairs = _SAMPLES + max(records, _FEWEST_PAIRS)
    candidates = partial(_record_words, reader, tokenizer, mark, set().union(*around))
    words = list(islice(candidates(spaced=True), 2 * pairs))
    if not (by_rule := len(words) == 2 * pairs):
        words = list(islice(candidates(spaced=False), 2 * pairs))
    keys, values = words[0::2], words[1::2]
    if len(values) < 2 * _SAMPLES:
        raise InterpError("this tokenizer has too few whole words for records: use task ids")
    end = reader.inside(mark)
    shown = [token for i in range(_SAMPLES) for token in (keys[i], *link, values[i], *end)]
    instruction = wording.instruction.replace(EXAMPLES, tokenizer.decode(shown))
    lexicon = Lexicon(
        tuple(keys[_SAMPLES:]), tuple(values[_SAMPLES:]), (), spacer[0], link, end, reader.start()
    )
    opening = tuple(tokenizer.encode(instruction, special=False))
    return lexicon, Frame(opening, question, prose, by_rule, is_own=wording != Wording())


def _record_words(
    reader: Reader, tokenizer: HubTokenizer, mark: str, taken: set[int], spaced: bool
) -> Iterator[int]:
    """From id 10,000 up, and then below it. If ``spaced``, none merges with a space before it."""
    pieces = tokenizer.vocabulary().items()
    ids = [token for piece, token in pieces if piece[:1] not in "Ġ▁ " and token not in taken]
    ids.sort(key=lambda token: (token < _FIRST_ID, token))
    link, end, space = reader.inside(":"), reader.inside(mark), reader.inside(" ")
    for at in range(0, len(ids), _WORDS_AT_A_TIME):
        some = ids[at : at + _WORDS_AT_A_TIME]
        words = {t: w for t, w in zip(some, tokenizer.texts_of(some), strict=True) if w.isalpha()}
        records = tokenizer.encode_each([f"{mark}{word}:{word}{mark}" for word in words.values()])
        asked = tokenizer.encode_each([f"key {word}?" for word in words.values()])
        for token, record, question in zip(words, records, asked, strict=True):
            is_whole = not spaced or question[-3:-1] == [*space, token]
            if is_whole and record[-5:] == [*end, token, *link, token, *end]:
                yield token


@dataclass(frozen=True)
class WordedSuite(LongSuite):
    """Record 248 is asked for, and prose before the records puts it in the middle of the prompt."""

    frame: Frame = field(kw_only=True)

    instruction = ""

    @property
    def is_private(self) -> bool:
        return self.frame.is_own

    @property
    def target(self) -> int:
        return TARGET if self.records >= FEWEST_FOR_TARGET else self.records // 2

    @property
    def filler(self) -> int:
        records = self.records * self.lexicon.record_length
        return self.length - len(self.lexicon.start) - self.frame.length - records

    @property
    def before_key(self) -> int:
        return super().before_key + len(self.frame.instruction)

    def question(self, key: int) -> list[int]:
        return self.frame.asking(key)

    def describe(self) -> Mapping[str, Any]:
        frame, notes = self.frame, []
        words = repr((frame.instruction, frame.question, frame.prose.tokens.tolist()))
        if (after := len(frame.question[-1])) >= _KNOCKOUT_POSITIONS:
            notes.append(
                f"The question goes on for {after} tokens after the key, so its last "
                f"{_KNOCKOUT_POSITIONS} positions do not hold it"
            )
        if not frame.by_rule:
            notes.append(
                "Too few of this tokenizer's words stay whole after a space, as the paper's do, so "
                "others are used too"
            )
        wording = hashlib.sha256(words.encode()).hexdigest()[:16]
        return {**super().describe(), "wording": wording, "target": self.target, "notes": notes}

    @cached_property
    def _fixed_prose(self) -> tuple[np.ndarray, np.ndarray]:
        """What stands before the records and after them, in every prompt."""
        lead, tail = self.fixed_filler
        return self.frame.prose.stretch(lead, 0), self.frame.prose.stretch(tail, lead)

    def _filling(self, count: int) -> list[int]:
        return self.frame.prose.stretch(count, 0).tolist()

    def _draw(self, offsets: list[int], rng: np.random.Generator) -> Haystack | None:
        words, frame, target = self.lexicon, self.frame, self.asked[0]
        keys, values = self._pairs(rng)
        marks = [np.full(self.records, mark) for mark in (*words.link, *words.end)]
        records = np.stack([keys, marks[0], values, marks[1]], axis=1)
        lead, tail = self._fixed_prose
        question, gold = frame.asking(int(keys[target])), int(values[target])
        near = rng.integers(len(frame.prose.tokens), size=2)

        rows: list[np.ndarray] = []
        masks = []
        for offset in offsets:
            before, gaps, after = self._layout(offset, rng)
            # The last token of the prose before the records is their mark, so that the first key
            # stands like the others.
            first = frame.prose.stretch(before - len(lead) - 1, near[0])
            second = frame.prose.stretch(after - len(tail), near[1])
            places = np.repeat(np.arange(1, self.records) * words.record_length, gaps)
            listed = np.insert(records.flatten(), places, words.spacer)
            opening = [words.start, frame.instruction, first, lead, words.end]
            pieces = [*opening, listed, second, tail]
            row = np.concatenate([np.asarray(piece, np.int64) for piece in pieces])
            moving = [np.full(len(piece), piece is first or piece is second) for piece in pieces]
            moving[len(opening)] = np.insert(np.zeros(records.size, bool), places, True)
            # One prompt is read whole. The others differ from it only in their two fillers.
            read = row
            if rows and self.padding == "prefix":
                read = self._seams(
                    row, len(words.start) + len(frame.instruction) + len(first), after
                )
            if not self._survives(read.tolist() + question, gold):
                return None
            rows.append(row)
            masks.append(np.concatenate(moving))
        stems = Stems(np.array(rows), np.array(masks))
        return Haystack(stems, offsets, keys.tolist(), values.tolist())

    def _pairs(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Keys and values, of which those that are asked for also stay whole in the question."""
        keys, values = rng.permutation(self.lexicon.keys), rng.permutation(self.lexicon.values)
        word = self.frame.prose.stretch(1, 0).tolist()

        def first_whole(
            tokens: np.ndarray, record: int, text: Callable[[int], list[int]], what: str
        ) -> None:
            free = (i for i in range(len(tokens)) if not self.asked[0] <= i < record)
            found = next((i for i in free if self._reads_back(word + text(int(tokens[i])))), None)
            if found is None:
                raise InterpError(
                    f"no {what} stays one token where the question puts it: write a quotation "
                    "mark or a new line before it, and no space"
                )
            tokens[[record, found]] = tokens[[found, record]]

        def answered(key: int, value: int) -> list[int]:
            return [*self.question(key), value]

        for record in self.asked:
            first_whole(keys, record, self.question, "key")
            first_whole(values, record, partial(answered, int(keys[record])), "value")
        return keys[: self.records], values[: self.records]

    def _seams(self, row: np.ndarray, first_stop: int, after: int) -> np.ndarray:
        """The stem without most of its records, and without the fixed prose before them."""
        last_record = self.length - len(self.frame.asking(0)) - after - self.lexicon.record_length
        word = self.frame.prose.stretch(1, 0)
        return np.concatenate([row[:first_stop], word, self.lexicon.end, row[last_record:]])
