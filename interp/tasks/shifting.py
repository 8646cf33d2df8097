"""Moving a user's prompt through the phases, by filler that is verified token by token."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from interp.errors import InterpError
from interp.readers.items import Item, Message, Place, Shift
from interp.tasks.fillers import family_filler
from interp.tasks.queries import Query
from interp.tasks.tokenizer import Tokenizer

# Pieces of filler, the first of which that is one token wherever it is repeated is used.
_UNITS = (" .", " -", " the", ".", "-")


@dataclass(frozen=True)
class Shifted:
    """An item with some filler.

    Attributes:
        shift: How many tokens of filler moved it.
        position: The token whose phase counts.
        filler: The positions of the tokens that other shifts do not have.
    """

    query: Query
    shift: int
    position: int
    filler: Sequence[int]


class Shifter:
    """Renders one item, as plain text or, with ``chat`` or messages of its own, in the template."""

    def __init__(self, item: Item, number: int, tokenizer: Tokenizer, chat: bool) -> None:
        self.item, self.number, self.tokenizer = item, number, tokenizer
        self.chat, self.turns = chat or bool(item.messages), item.turns
        self.fact, self.question = item.fact_at, item.question_at

    def at_every_phase(self, modulus: int, shift: Shift) -> list[Shifted]:
        """In order of phase."""
        found = self._in_family(modulus) if self.item.filler else self._with_dots(modulus, shift)
        return sorted(found, key=lambda each: each.position % modulus)

    def longest(self, modulus: int, shift: Shift) -> int:
        """The most tokens that any shift has, give or take a seam."""
        if self.item.filler:
            return len(self._query({}).tokens) + self.item.filler_tokens + modulus - 1
        dots = {at: self._dots(at, _UNITS[0], 0) for at in self._places(shift)}
        return len(self._query(dots).tokens) + modulus - 1

    def answer_tokens(self, answer: str, spaced: bool) -> tuple[list[int], list[int]]:
        """The answer's tokens where it follows the prompt: any blank ones first, and the rest."""
        ending, answer = self._ending, answer.rstrip() or answer
        lead = self.tokenizer.encode(ending, special=False)
        spaced = spaced and not ending[-1:].isspace() and not answer[:1].isspace()
        try:
            ids = self.tokenizer.encode(ending + (" " if spaced else "") + answer, special=False)
        except InterpError:
            ids = self.tokenizer.encode(f"{ending} {answer}", special=False)
        merged = ids[: len(lead)] != lead
        ids = self.tokenizer.encode(answer, special=False) if merged else ids[len(lead) :]
        blank = next(
            (i for i, token in enumerate(ids) if self.tokenizer.decode([token]).strip()), 0
        )
        return ids[:blank], ids[blank:]

    @cached_property
    def _ending(self) -> str:
        return self.tokenizer.decode(self._query({}).tokens[-8:])

    def _places(self, shift: Shift) -> list[Place]:
        """Where the filler grows, and where it shrinks to make up for that."""
        start = Place(self.fact.message if self.fact and shift == "fact" else 0, 0)
        if shift == "question":
            return [self.question]
        return [start, self.question] if shift == "fact" and self.question > start else [start]

    def _with_dots(self, modulus: int, shift: Shift) -> list[Shifted]:
        places = self._places(shift)
        for unit in _UNITS:
            with suppress(_Merged):
                return self._with_unit(unit, places, modulus, shift)
        raise InterpError(
            f"{self.item.id}: this tokenizer merges every filler with the text around it, "
            "so no shift would be exact"
        )

    def _with_unit(
        self, unit: str, places: list[Place], modulus: int, shift: Shift
    ) -> list[Shifted]:
        def fillers(*counts: int) -> dict[Place, str]:
            return {at: self._dots(at, unit, n) for at, n in zip(places, counts, strict=False)}

        try:
            base = list(self._query(fillers(0, 0)).tokens)
        except InterpError:
            self._query({})  # The fault may be the item's own.
            raise _Merged from None
        grown = [self._query(fillers(*counts)).tokens for counts in [(1, 0), (0, 1)][: len(places)]]
        if any(len(tokens) != len(base) + 1 for tokens in grown):
            raise _Merged
        cuts = [_common(base, tokens) for tokens in grown]
        position = len(base) - 1 if shift == "question" else self._position(fillers(0, 0), cuts[0])
        found = []
        for k in range(modulus):
            counts = [k, modulus - 1 - k][: len(places)]
            meant, query = list(base), self._query(fillers(*counts))
            for cut, tokens, count in reversed([*zip(cuts, grown, counts, strict=True)]):
                meant[cut:cut] = [tokens[cut]] * count
            if query.tokens != meant:
                raise _Merged
            starts = [cuts[0], cuts[-1] + k]
            filler = [at + i for at, n in zip(starts, counts, strict=False) for i in range(n)]
            found.append(Shifted(query, k, position + k, filler))
        return found

    def _dots(self, at: Place, unit: str, count: int) -> str:
        """Two units are there at every shift, so that the seams with the text never change."""
        run = unit * (count + 2)
        at_line_start = self.turns[at.message]["content"][at.offset - 1 : at.offset] in ("", "\n")
        return f"{run.lstrip()}\n" if at_line_start else run

    def _in_family(self, modulus: int) -> list[Shifted]:
        assert self.item.filler is not None
        first = next((i for i, turn in enumerate(self.turns) if turn["role"] == "user"), 0)
        start, base, found = Place(first, 0), self._query({}).tokens, []
        for length in range(self.item.filler_tokens, self.item.filler_tokens + modulus):
            for text in family_filler(self.item.filler, length, self.tokenizer):
                query = self._query({start: text})
                cut = _common(base, query.tokens)
                # The first token of the prompt may read differently once something precedes it.
                if query.tokens[cut + length + 1 :] == base[cut + 1 :] and (
                    len(query.tokens) == len(base) + length
                ):
                    position = self._position({}, cut) + length
                    found.append(Shifted(query, length, position, range(cut, cut + length)))
                    break
            else:
                raise InterpError(
                    f"no filler of family {self.item.filler} is exactly {length} tokens for this "
                    "tokenizer: try family plain, or longer fillers"
                )
        return found

    def _position(self, fillers: dict[Place, str], start: int) -> int:
        """The fact's first token, or the one before the answer. If neither is found, ``start``."""
        if self.fact is None:
            return start
        turns = self._turns(fillers)
        moved = (
            len(text)
            for at, text in fillers.items()
            if at.message == self.fact.message and at <= self.fact
        )
        text = turns[self.fact.message]["content"][: self.fact.offset + sum(moved)]
        turns[self.fact.message] = {**turns[self.fact.message], "content": text.rstrip(" ")}
        first = _common(self._query(fillers).tokens, self._encode(turns))
        return first if self.item.fact else max(0, first - 1)

    def _turns(self, fillers: dict[Place, str]) -> list[Message]:
        turns = list(self.turns)
        for at in sorted(fillers, reverse=True):
            text = turns[at.message]["content"]
            content = text[: at.offset] + fillers[at] + text[at.offset :]
            turns[at.message] = {**turns[at.message], "content": content}
        return turns

    def _query(self, fillers: dict[Place, str]) -> Query:
        turns = self._turns(fillers)
        if self.chat:
            return Query(self._encode(turns), self.number, messages=turns)
        return Query(self._encode(turns), self.number, text=turns[0]["content"])

    def _encode(self, turns: Sequence[Message]) -> list[int]:
        try:
            if self.chat:
                return self.tokenizer.chat(turns)
            return self.tokenizer.encode(turns[0]["content"])
        except InterpError as error:
            raise InterpError(f"{self.item.id}: {error}") from None


class _Merged(Exception):
    """The tokenizer did not keep a filler's tokens apart."""


def _common(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two prompts share at their start."""
    length = min(len(one), len(other))
    differs = np.flatnonzero(np.array(one[:length]) != np.array(other[:length]))
    return int(differs[0]) if len(differs) else length
