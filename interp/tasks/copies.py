"""Copies in ordinary text: places where the next token repeats what followed this one before."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp.errors import InterpError
from interp.readers.documents import STDLIB, Documents
from interp.tasks.lexicon import Reader
from interp.tasks.prompts import Prompts, Split, Task
from interp.tasks.tokenizer import Tokenizer

Ids = NDArray[np.int64]

LEAST_DISTANCE = 24
FEWEST_PLACES = 32
_USUAL_LENGTH = 128
# A copy is one that the text's other pairs of tokens would give less than this.
_PREDICTABLE = 0.05
# The earlier token has at least this many before it, so that its window is no first one.
_LEAD = 8
_CALIBRATION_ONE_IN = 8
_MOST_RIVALS = 1024
# A text is tokenised this many characters at a time, up to the end of a word.
_PIECE, _LEAD_IN, _SEAM = 100_000, 64, re.compile(r"(?<=\w)[ \n]")


class CopyTask(Task):
    """An example is one place. Its excerpt ends there, and starts at each of M positions in turn.

    Attributes:
        distance: The earlier token stands more than this many tokens back.
        split: The places that are evaluated. A search takes those for calibration.
        half: 1 or 2, if only every other one of those is.
        overwritten: Whether the answer is taken out of the excerpt, where it followed that token.
    """

    modulus: int
    length: int
    overwritten = False

    def __init__(
        self,
        documents: Documents,
        tokenizer: Tokenizer,
        modulus: int,
        distance: int,
        length: int | None,
        seed: int,
        split: Split = "evaluation",
        half: int | None = None,
    ) -> None:
        self.documents, self.tokenizer, self.split = documents, tokenizer, split
        self.modulus, self.distance, self.seed, self.half = modulus, distance, seed, half
        self.start = np.array(Reader(tokenizer).start(), np.int64)
        overhead = len(self.start) + modulus + _LEAD
        self.length = length or max(_USUAL_LENGTH, 4 * distance, 2 * (distance + overhead))
        if self.length <= distance + overhead:
            raise InterpError(
                f"length {self.length} is too short: copies from over {distance} tokens back, at "
                f"{modulus} phases, need at least {distance + overhead + 1} tokens"
            )
        files = [_encoded(text, tokenizer) for text in documents.texts]
        self.tokens = np.concatenate(files)
        self.sources = previous_occurrences(self.tokens)
        before = [np.arange(len(file)) for file in files]
        self.places = self._find(np.concatenate([x[::-1] for x in before]), np.concatenate(before))
        if len(self.places) < FEWEST_PLACES:
            raise InterpError(
                f"{documents.name} has {len(self.places)} copies in {len(self.tokens):,} tokens, "
                f"and it takes {FEWEST_PLACES}: give more files of over {self.length} tokens"
            )
        apart = np.arange(len(self.places)) % _CALIBRATION_ONE_IN == 0
        shuffle = np.random.default_rng(seed).permutation
        self._by_split = {
            "evaluation": shuffle(self.places[~apart][slice(half - 1, None, 2) if half else ...]),
            "calibration": shuffle(self.places[apart]),
        }

    @property
    def size(self) -> int:
        return len(self._by_split[self.split])

    @property
    def is_private(self) -> bool:
        return self.documents.name not in STDLIB

    @property
    def title(self) -> str:
        return self.documents.name

    def describe(self) -> Mapping[str, Any]:
        places, tokens = len(self.places), len(self.tokens)
        found = (
            f"It has {places:,} copies from over {self.distance} tokens back, "
            f"{places / tokens:.1%} of its {tokens:,} tokens"
        ) + f"; only half {self.half} is asked" * bool(self.half)
        return {
            "name": "copies",
            "text": hashlib.sha256(self.tokens.tobytes() + self.places.tobytes()).hexdigest()[:16],
            **{x: getattr(self, x) for x in ("modulus", "length", "distance", "seed", "split")},
            **({"half": self.half} if self.half else {}),
            "sources": 0 if self.overwritten else 1,
            "places": places,
            "share": places / tokens,
            "start_tokens": len(self.start),
            "axis": "the earlier token's position",
            "notes": [found, *self.documents.notes],
        }

    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> Iterator[Prompts]:
        numbers = np.array([*examples])
        listed = self._by_split[self.split if split == "evaluation" else split]
        ends, longest = listed[numbers % len(listed)], self.length - len(self.start)
        rivals = np.array([self._rival(end, longest) for end in ends])
        excerpts = self.tokens[ends[:, None] + np.arange(1 - longest, 1)]
        if self.overwritten:
            answers = self.sources[ends] - ends + longest
            excerpts[np.arange(len(ends)), answers] = rivals
        for skipped in reversed(range(self.modulus)):
            tokens = np.hstack([np.tile(self.start, (len(ends), 1)), excerpts[:, skipped:]])
            yield Prompts(
                tokens=tokens,
                example=numbers,
                position=tokens.shape[1] - 1 - (ends - self.sources[ends]),
                gold=self.tokens[ends + 1],
                rivals=rivals[:, None],
                filler=np.zeros(tokens.shape, bool),
            )

    def moved_on(self, tokens: np.ndarray, count: int) -> np.ndarray:
        """The excerpt's first token is repeated."""
        at = np.full(count, len(self.start))
        return np.insert(tokens, at, tokens[:, at], axis=1)

    def without_sources(self) -> "CopyTask":
        other = copy(self)
        other.overwritten = True
        return other

    def _find(self, after: Ids, before: Ids) -> Ids:
        """``after`` and ``before`` count each token's neighbours in its own file."""
        tokens, longest = self.tokens, self.length - len(self.start)
        at = np.flatnonzero((self.sources >= 0) & (after > 0) & (before >= longest - 1))
        back = at - self.sources[at]
        at = at[(back > self.distance) & (back <= longest - self.modulus - _LEAD)]
        at = at[tokens[at + 1] == tokens[self.sources[at] + 1]]
        # A second source would stand at another phase.
        earlier = previous_occurrences(_pairs(tokens))[self.sources[at]]
        at = at[earlier <= at - longest]
        at = at[bigram_shares(tokens, at) < _PREDICTABLE]
        # White space, or a part of a character, cannot be judged in a server's reply.
        answers = np.unique(tokens[at + 1])
        texts = (self.tokenizer.decode([token]) for token in answers.tolist())
        usable = np.array([bool(text.strip()) and "\ufffd" not in text for text in texts], bool)
        return at[np.isin(tokens[at + 1], answers[usable])]

    def _rival(self, end: int, longest: int) -> int:
        """Another copy's answer, if possible one that the excerpt lacks.

        It must stay one token in the answer's place, since a server may be sent text.
        """
        drawn = np.random.default_rng([self.seed, end]).choice(self.places, 64)
        answers, gold = self.tokens[drawn + 1], self.tokens[end + 1]
        absent = answers[~np.isin(answers, self.tokens[end + 1 - longest : end + 1])]
        rivals = [*absent, *answers[answers != gold], self.tokens[end]]
        at = self.sources[end] + 1
        before, after = self.tokens[at - _LEAD : at], self.tokens[at + 1 : at + 1 + _LEAD]

        def read(token: int) -> list[int]:
            text = self.tokenizer.decode([*before.tolist(), token, *after.tolist()])
            return self.tokenizer.encode(text, special=False)

        usual = read(int(gold))

        def stays(token: int) -> bool:
            pairs = zip_longest(usual, read(token))
            return [pair for pair in pairs if pair[0] != pair[1]] == [(gold, token)]

        others = (x for x in self.tokens[self.places[:_MOST_RIVALS] + 1] if x != gold)
        return int(next(filter(stays, map(int, chain(rivals, others))), rivals[0]))


def _encoded(text: str, tokenizer: Tokenizer) -> Ids:
    """In pieces, since a tokenizer takes a hundred times the memory of its text.

    Each piece is read after the end of the last one, so its tokens are those of the whole.
    """
    parts, start = [np.zeros(0, np.int64)], 0
    while start < len(text):
        seam = _SEAM.search(text, start + _PIECE)
        stop, lead = seam.start() if seam else len(text), text[max(0, start - _LEAD_IN) : start]
        lead = lead.split()[-1] if lead else ""
        ids, skipped = (tokenizer.encode(x, special=False) for x in (lead + text[start:stop], lead))
        parts.append(np.array(ids[len(skipped) :], np.int64))
        start = stop
    return np.concatenate(parts)


def previous_occurrences(tokens: Ids) -> Ids:
    """Where each token last stood; -1 if it is new."""
    order, previous = tokens.argsort(kind="stable"), np.full(len(tokens), -1)
    again = tokens[order[1:]] == tokens[order[:-1]]
    previous[order[1:][again]] = order[:-1][again]
    return previous


def bigram_shares(tokens: Ids, places: Ids) -> NDArray[np.float64]:
    """How often each place's token has the same successor, apart from there and at its source."""
    if not len(places):
        return np.zeros(0)
    pairs = _pairs(tokens)
    distinct, counts = np.unique(pairs, return_counts=True)
    same = counts[np.searchsorted(distinct, pairs[places])] - 2
    return np.asarray(same / (np.bincount(tokens[:-1])[tokens[places]] - 2).clip(min=1))


def _pairs(tokens: Ids) -> Ids:
    """A number for each token together with its successor."""
    return np.asarray(tokens[:-1] * (tokens.max(initial=0) + 1) + tokens[1:])
