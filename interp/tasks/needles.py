"""Needle suites: key-value records, one of which is asked for at the end."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, get_args

import numpy as np

from interp.errors import InterpError
from interp.tasks import balance
from interp.tasks.lexicon import Lexicon
from interp.tasks.options import PaddingKind
from interp.tasks.prompts import Prompts, Split, Task, joined
from interp.tasks.tokenizer import HubTokenizer, Tokenizer, WordTokenizer

_REDRAWS = 20
_SPACERS_PER_GAP = 4


@dataclass(frozen=True)
class NeedleSuite(Task):
    """Filler, records, filler, repeated records as demonstrations, and the queried key.

    With a tokenizer, every prompt is turned into text and tokenised whole again, and an example
    whose ids do not survive that is drawn anew.

    With ``vary_query``, example e ends at phase e mod the modulus: ``length`` is then the longest
    prompt's, and the others have less filler.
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

    def describe(self) -> Mapping[str, Any]:
        sizes = ("modulus", "length", "records", "demos", "padding", "seed")
        return {
            "name": self.name,
            **{name: getattr(self, name) for name in sizes},
            **({"vary_query": True} if self.vary_query else {}),
            "start_tokens": len(self.lexicon.start),
            "lexicon": hashlib.sha256(repr(self.lexicon).encode()).hexdigest()[:16],
        }

    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> list[Prompts]:
        return [*joined(self._example(number, split) for number in examples)]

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
        return replace(self, length=self.length + lacking, seed=self.seed + 1, vary_query=True)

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

    def _example(self, number: int, split: Split) -> Prompts:
        if self.vary_query:
            return self._by_query_phase[number % self.modulus]._example(number, split)
        stream = [self.seed, get_args(Split).index(split)]
        quantiles = balance.even_quantiles(number, self.modulus, self.strata, [*stream, 0])
        offsets = balance.offsets_at(quantiles, self._offsets)
        rng = np.random.default_rng([*stream, 1, number])
        for _ in range(_REDRAWS):
            if (prompts := self._draw(number, offsets, rng)) is not None:
                return prompts
        raise InterpError(
            "this tokenizer changes the needle prompts when it reads them as text, "
            "which would move their phases: use task ids"
        )

    def _draw(self, number: int, offsets: list[int], rng: np.random.Generator) -> Prompts | None:
        """One example at every phase; ``None`` if its text does not tokenise to its ids."""
        words, target = self.lexicon, self.target
        keys = rng.choice(words.keys, self.records, replace=False).tolist()
        values = rng.choice(words.values, self.records, replace=False).tolist()
        records = [[k, *words.link, v, *words.end] for k, v in zip(keys, values, strict=True)]
        others = np.delete(np.arange(self.records), target)
        shown = rng.choice(others, self.demos, replace=False)
        question = [*(token for i in shown for token in records[i]), keys[target], *words.link]

        # Filler ends on the same word at every phase, so the seam after it does not change.
        seam = rng.integers(len(words.filler))
        prose = np.take(words.filler, seam + np.arange(self.filler), mode="wrap").tolist()

        base = self.before_key
        offsets = sorted(offsets, key=lambda offset: (base + offset) % self.modulus)
        rows, masks = [], []
        for offset in offsets:
            before, gaps, after = self._layout(offset, rng)
            # Filler and the rest alternate.
            pieces = [[], list(words.start), prose[self.filler - before :], records[0]]
            for gap, record in zip(gaps, records[1:], strict=True):
                pieces += [[words.spacer] * gap, record]
            pieces += [prose[self.filler - after :], question]
            rows.append([token for piece in pieces for token in piece])
            masks.append(np.repeat(np.arange(len(pieces)) % 2 == 0, [*map(len, pieces)]))
        if not all(self._survives(np.array(row), values[target]) for row in rows):
            return None
        return Prompts(
            tokens=np.array(rows),
            filler=np.array(masks),
            example=np.full(self.modulus, number),
            position=base + np.array(offsets),
            gold=np.full(self.modulus, values[target]),
            rivals=np.tile(np.array(values)[others], (self.modulus, 1)),
            question=np.full(self.modulus, 1 + len(words.link)),
        )

    def _layout(self, offset: int, rng: np.random.Generator) -> tuple[int, list[int], int]:
        """Filler before the records, spacers between them and filler after them."""
        if self.padding == "prefix":
            return offset, [0] * (self.records - 1), self.filler - offset
        possible = np.flatnonzero(self._offsets)
        least, most = int(possible[0]), int(possible[-1])
        sides = ((offset - least, self.target), (most - offset, self.records - 1 - self.target))
        gaps = []
        for spacers, count in sides:
            cap = max(_SPACERS_PER_GAP, -(-(most - least) // count))
            gaps += balance.spread(spacers, count, cap, rng).tolist()
        return least, gaps, self.filler - most

    def _survives(self, tokens: np.ndarray, gold: int) -> bool:
        """Whether the text of the prompt, alone and with its answer, tokenises to these ids."""
        # The words of a list never merge, and this check would take a fifth of a small model's run.
        if self.tokenizer is None or type(self.tokenizer) is WordTokenizer:
            return True
        ids = [*tokens[len(self.lexicon.start) :].tolist(), int(gold)]
        return self._reads_back(ids[:-1]) and self._reads_back(ids)

    def _reads_back(self, ids: Sequence[int]) -> bool:
        assert self.tokenizer is not None
        return self.tokenizer.encode(self.tokenizer.decode(ids), special=False) == ids


def fixed_tokens(lexicon: Lexicon, records: int, demos: int) -> int:
    """The tokens of a prompt that are not filler."""
    question = 1 + len(lexicon.link)
    return len(lexicon.start) + (records + demos) * lexicon.record_length + question
