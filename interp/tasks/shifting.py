"""Moving a user's prompt through the phases, by filler that is verified token by token."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from interp.errors import InterpError
from interp.readers.items import Item, Message, Place, Shift
from interp.tasks.fillers import family_filler
from interp.tasks.queries import Query
from interp.tasks.tokenizer import Tokenizer

# Pieces of filler, the first of which that is one token wherever it is repeated is used.
_UNITS = (" .", " -", " the", ".", "-")
_MOST_TOKENS_A_CHARACTER = 8


@dataclass(frozen=True)
class Shifted:
    """An item with some filler.

    Attributes:
        shift: How many tokens of filler moved it.
        position: The token whose phase counts.
        filler: The positions of the tokens that other shifts do not have.
        value: The positions of the value's tokens; empty if it was not found.
    """

    query: Query
    shift: int
    position: int
    filler: Sequence[int]
    value: range


class Shifter:
    """Renders one item, as plain text or, with ``chat`` or messages of its own, in the template.

    With ``whole_turn``, the question of a chat is all of its last user turn, unless that is its
    first or holds the fact.
    """

    def __init__(
        self, item: Item, number: int, tokenizer: Tokenizer, chat: bool, whole_turn: bool = False
    ) -> None:
        self.item, self.number, self.tokenizer = item, number, tokenizer
        self.chat, self.turns = chat or bool(item.messages), item.turns
        self.fact, self.question = item.fact_at, item.question_at
        if whole_turn and self.question.message > (self.fact.message if self.fact else 0):
            self.question = Place(self.question.message, 0)

    def at_every_phase(self, modulus: int, shift: Shift) -> list[Shifted]:
        """In order of phase."""
        found = self._in_family(modulus) if self.item.filler else self._with_dots(modulus, shift)
        return sorted(found, key=lambda each: each.position % modulus)

    def unmoved(self) -> Shifted:
        """As it was written, for a moving grid."""
        query = self._query({})
        query = replace(query, question=self._question_tokens({}, query.tokens))
        return Shifted(query, 0, self._position({}, 0), (), self._value({}, query.tokens))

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
        question, value = (
            self._question_tokens(fillers(0, 0), base),
            self._value(fillers(0, 0), base),
        )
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
            query, moved = (
                replace(query, question=question),
                _later(value, k * (shift != "question")),
            )
            found.append(Shifted(query, k, position + k, filler, moved))
        return found

    def _dots(self, at: Place, unit: str, count: int) -> str:
        """Two units are there at every shift, so that the seams with the text never change."""
        run = unit * (count + 2)
        at_line_start = self.turns[at.message]["content"][at.offset - 1 : at.offset] in ("", "\n")
        return f"{run.lstrip()}\n" if at_line_start else run

    def _in_family(self, modulus: int) -> list[Shifted]:
        assert self.item.filler is not None
        first = next((i for i, turn in enumerate(self.turns) if turn["role"] == "user"), 0)
        start, plain, found = Place(first, 0), self.unmoved(), []
        base = plain.query.tokens
        for length in range(self.item.filler_tokens, self.item.filler_tokens + modulus):
            for text in family_filler(self.item.filler, length, self.tokenizer):
                query = replace(self._query({start: text}), question=plain.query.question)
                cut = _common(base, query.tokens)
                # The first token of the prompt may read differently once something precedes it.
                if query.tokens[cut + length + 1 :] == base[cut + 1 :] and (
                    len(query.tokens) == len(base) + length
                ):
                    position = self._position({}, cut) + length
                    filler, value = range(cut, cut + length), _later(plain.value, length)
                    found.append(Shifted(query, length, position, filler, value))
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
        first = self._token_at(self.fact, fillers, self._query(fillers).tokens)
        return first if self.item.fact else max(0, first - 1)

    def _question_tokens(self, fillers: dict[Place, str], tokens: Sequence[int]) -> int:
        """Filler belongs to the document."""
        return len(tokens) - self._word_at(self.question, fillers, tokens)

    def _value(self, fillers: dict[Place, str], tokens: Sequence[int]) -> range:
        """From its first token, until the tokens spell all of it."""
        if (value := self.item.value) is None:
            return range(0)

        def spelt(start: int, stop: int) -> int:
            return len("".join(self.tokenizer.decode(tokens[start:stop]).split()).rstrip("\ufffd"))

        start, size = self._word_at(value[0], fillers, tokens), len("".join(value[1].split()))
        stops = range(start, min(len(tokens), start + _MOST_TOKENS_A_CHARACTER * size))
        return range(start, start + bisect_left(stops, size, key=partial(spelt, start)))

    def _word_at(self, place: Place, fillers: dict[Place, str], tokens: Sequence[int]) -> int:
        """The first token from there on that is not blank."""
        start = self._token_at(place, fillers, tokens)
        later = range(start, len(tokens))
        return next((at for at in later if self.tokenizer.decode([tokens[at]]).strip()), start)

    def _token_at(self, place: Place, fillers: dict[Place, str], tokens: Sequence[int]) -> int:
        """The token that holds a character of the item, or the space before it."""
        turns = self._turns(fillers)
        before = (at for at in fillers if at.message == place.message and at <= place)
        text = turns[place.message]["content"][
            : place.offset + sum(len(fillers[x]) for x in before)
        ]
        turns[place.message] = {**turns[place.message], "content": text.rstrip(" ")}
        return _common(tokens, self._encode(turns))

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


def _later(positions: range, count: int) -> range:
    return range(positions.start + count, positions.stop + count)


def _common(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two prompts share at their start."""
    length = min(len(one), len(other))
    differs = np.flatnonzero(np.array(one[:length]) != np.array(other[:length]))
    return int(differs[0]) if len(differs) else length
