"""Needle suites: key-value records, one of which is asked for at the end."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple, Self, get_args

import numpy as np

from interp.errors import InterpError
from interp.tasks import balance
from interp.tasks.haystacks import Stems, Suite, askable, nearest
from interp.tasks.lexicon import Lexicon
from interp.tasks.options import PaddingKind
from interp.tasks.prompts import Prompts, Split
from interp.tasks.tokenizer import HubTokenizer, Tokenizer, WordTokenizer

_REDRAWS = 20
_SPACERS_PER_GAP = 4
# So many haystacks that have several questions cover the depths evenly.
_HAYSTACK_STRATA = 8


class Haystack(NamedTuple):
    """``offsets`` has the filler before the asked records, at each shift."""

    stems: Stems
    offsets: Sequence[int]
    keys: Sequence[int]
    values: Sequence[int]


@dataclass(frozen=True)
class NeedleSuite(Suite):
    """Filler, records, filler, repeated records as demonstrations, and the queried key.

    With a tokenizer, every prompt is turned into text and tokenised whole again, and a haystack
    whose ids do not survive that is drawn anew.

    With ``vary_query``, example e ends at phase e mod the modulus: ``length`` is then the longest
    prompt's, and the others have less filler.

    Several ``questions`` ask for the records nearest the target that are beyond ``local_window``.
    """

    lexicon: Lexicon
    modulus: int
    length: int
    records: int
    demos: int
    padding: PaddingKind
    seed: int
    tokenizer: Tokenizer | None = None
    vary_query: bool = False
    questions: int = 1
    local_window: int = 0

    strata: ClassVar[int] = 32
    instruction: ClassVar[str] = "Reply with only the word that comes next in this list.\n\n"

    @property
    def name(self) -> str:
        return "ids" if self.tokenizer is None else "text"

    @property
    def start(self) -> tuple[int, ...]:
        return self.lexicon.start

    @property
    def target(self) -> int:
        """The record that is asked for: number 24 of 64, in proportion."""
        return max(1, self.records * 3 // 8)

    @property
    def filler(self) -> int:
        return self.length - fixed_tokens(self.lexicon, self.records, self.demos)

    @property
    def before_key(self) -> int:
        """The tokens before the key that are not filler."""
        return len(self.lexicon.start) + self.target * self.lexicon.record_length

    @property
    def room(self) -> int:
        """The most questions that a haystack can be asked."""
        return min(len(self._shortest._askable), self.records - self.demos)

    @cached_property
    def asked(self) -> range:
        if self.questions == 1:
            return range(self.target, self.target + 1)
        return nearest(self.target, self.questions, self._shortest._askable)

    def question(self, key: int) -> list[int]:
        return [key, *self.lexicon.link]

    def key_mentions(self) -> list[range]:
        question = self.question(-1)
        return [range(at, at + 1) for at in range(-len(question), 0) if question[at] == -1]

    def describe(self) -> Mapping[str, Any]:
        sizes = ("modulus", "length", "records", "demos", "padding", "seed")
        is_shared = self.questions > 1
        return {
            "name": self.name,
            **{name: getattr(self, name) for name in sizes},
            **({"vary_query": True} if self.vary_query else {}),
            **({"questions": self.questions, "first_asked": self.asked[0]} if is_shared else {}),
            "start_tokens": len(self.lexicon.start),
            "lexicon": hashlib.sha256(repr(self.lexicon).encode()).hexdigest()[:16],
        }

    def prompts(self, examples: Iterable[int], split: Split = "evaluation") -> Prompts:
        return Prompts.concatenate([self._example(number, split) for number in examples])

    def moved_on(self, tokens: np.ndarray, count: int) -> np.ndarray:
        at = np.full(count, len(self.lexicon.start))
        return np.insert(tokens, at, self.lexicon.spacer, axis=1)

    def as_request(self, tokens: list[int]) -> str:
        assert self.tokenizer is not None
        # A model that knows only a list of words cannot be told what to do.
        lead = self.instruction if isinstance(self.tokenizer, HubTokenizer) else ""
        return lead + self.tokenizer.decode(tokens[len(self.start) :])

    def with_query_varied(self) -> Self:
        """Other examples. The longest prompt grows if the shortest would lack filler."""
        lacking = max(0, self._least_filler + self.modulus - 1 - self.filler)
        varied = replace(self, length=self.length + lacking, seed=self.seed + 1, vary_query=True)
        if self.questions > max(1, varied.room):
            return replace(varied, length=self.length + self.modulus - 1)
        return varied

    @property
    def _least_filler(self) -> int:
        return balance.least_filler(self.modulus)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return balance.offset_distribution(self.filler, self.modulus)

    @cached_property
    def _by_query_phase(self) -> list[Self]:
        shorter = ((self.length - 1 - phase) % self.modulus for phase in range(self.modulus))
        return [replace(self, length=self.length - k, vary_query=False) for k in shorter]

    @cached_property
    def _shortest(self) -> Self:
        if not self.vary_query:
            return self
        return replace(self, length=self.length - self.modulus + 1, vary_query=False)

    @property
    def _askable(self) -> range:
        step = self.lexicon.record_length
        after = self.filler - int(np.flatnonzero(self._offsets)[-1]) + self.demos * step
        return askable(self.records, step, after, self.local_window)

    def _at_every_shift(self, example: int, split: Split) -> Prompts:
        if self.vary_query and self.questions == 1:
            return self._by_query_phase[example % self.modulus]._at_every_shift(example, split)
        stems, offsets, keys, values = self._haystack(example // self.questions, split)
        record = self.asked[self._turn(example)]
        question = self.question(keys[record])
        beyond_target = (record - self.target) * self.lexicon.record_length
        return stems.asked(
            self._after_stem(example),
            question,
            example=[example],
            position=self.before_key + beyond_target + np.array(offsets),
            gold=[values[record]],
            rivals=np.delete(values, record)[None],
            question=[len(question)],
        )

    def _after_stem(self, example: int) -> list[int]:
        return self._filling(self._padding(example)) if self.vary_query else []

    def _filling(self, count: int) -> list[int]:
        return [self.lexicon.spacer] * count

    @lru_cache(maxsize=2)  # noqa: B019
    def _haystack(self, number: int, split: Split) -> Haystack:
        sized, stream = self._shortest, [self.seed, get_args(Split).index(split)]
        strata = self.strata if self.questions == 1 else _HAYSTACK_STRATA
        quantiles = balance.even_quantiles(number, self.modulus, strata, [*stream, 0])
        offsets = balance.offsets_at(quantiles, sized._offsets)
        offsets.sort(key=lambda offset: (self.before_key + offset) % self.modulus)
        rng = np.random.default_rng([*stream, 1, number])
        for _ in range(_REDRAWS):
            if (drawn := sized._draw(offsets, rng)) and self._questions_survive(drawn, number):
                return drawn
        raise InterpError(
            "this tokenizer changes the needle prompts when it reads them as text, "
            "which would move their phases: use task ids"
        )

    def _draw(self, offsets: list[int], rng: np.random.Generator) -> Haystack | None:
        """``None`` if its text, with one question, does not tokenise to its ids."""
        words, first = self.lexicon, self.asked[0]
        keys = rng.choice(words.keys, self.records, replace=False).tolist()
        values = rng.choice(words.values, self.records, replace=False).tolist()
        records = [[k, *words.link, v, *words.end] for k, v in zip(keys, values, strict=True)]
        others = np.delete(np.arange(self.records), self.asked)
        shown = rng.choice(others, self.demos, replace=False)
        demonstrations = [token for i in shown for token in records[i]]

        # Filler ends on the same word at every phase, so the seam after it does not change.
        seam = rng.integers(len(words.filler))
        prose = np.take(words.filler, seam + np.arange(self.filler), mode="wrap").tolist()

        rows, masks = [], []
        for offset in offsets:
            before, gaps, after = self._layout(offset, rng)
            # Filler and the rest alternate.
            pieces = [[], list(words.start), prose[self.filler - before :], records[0]]
            for gap, record in zip(gaps, records[1:], strict=True):
                pieces += [[words.spacer] * gap, record]
            pieces += [prose[self.filler - after :], demonstrations]
            rows.append([token for piece in pieces for token in piece])
            masks.append(np.repeat(np.arange(len(pieces)) % 2 == 0, [*map(len, pieces)]))
        question = self.question(keys[first])
        if not all(self._survives(row + question, values[first]) for row in rows):
            return None
        return Haystack(Stems(np.array(rows), np.array(masks)), offsets, keys, values)

    def _layout(self, offset: int, rng: np.random.Generator) -> tuple[int, list[int], int]:
        """Filler before the records, spacers between them and filler after them."""
        if self.padding == "prefix":
            return offset, [0] * (self.records - 1), self.filler - offset
        possible = np.flatnonzero(self._offsets)
        least, most = int(possible[0]), int(possible[-1])

        def spread(spacers: int, count: int) -> list[int]:
            cap = max(_SPACERS_PER_GAP, -(-(most - least) // count))
            return balance.spread(spacers, count, cap, rng).tolist()

        # The asked records stay together, so that each meets every phase.
        gaps = spread(offset - least, self.asked[0]) + [0] * (self.questions - 1)
        gaps += spread(most - offset, self.records - self.asked.stop)
        return least, gaps, self.filler - most

    @property
    def _may_merge(self) -> bool:
        # The words of a list never do, and checking would take a fifth of a small model's run.
        return self.tokenizer is not None and type(self.tokenizer) is not WordTokenizer

    def _questions_survive(self, haystack: Haystack, number: int) -> bool:
        if self.questions == 1 or not self._may_merge:
            return True
        assert self.tokenizer is not None
        for example in range(number * self.questions, (number + 1) * self.questions):
            record = self.asked[self._turn(example)]
            tail = [*self._after_stem(example), *self.question(haystack.keys[record])]
            if not haystack.stems.read_back(self.tokenizer, [*tail, haystack.values[record]]):
                return False
        return True

    def _survives(self, tokens: list[int], gold: int) -> bool:
        """Whether the text of the prompt, alone and with its answer, tokenises to these ids."""
        if not self._may_merge:
            return True
        ids = [*tokens[len(self.lexicon.start) :], gold]
        return self._reads_back(ids[:-1]) and self._reads_back(ids)

    def _reads_back(self, ids: Sequence[int]) -> bool:
        assert self.tokenizer is not None
        return self.tokenizer.encode(self.tokenizer.decode(ids), special=False) == ids


def fixed_tokens(lexicon: Lexicon, records: int, demos: int) -> int:
    """The tokens of a prompt that are not filler."""
    question = 1 + len(lexicon.link)
    return len(lexicon.start) + (records + demos) * lexicon.record_length + question
