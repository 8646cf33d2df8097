"""Moving a user's prompt through the phases, by filler that is verified token by token."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from interp.errors import InterpError
from interp.readers.items import Item, Message, Place, Shift
from interp.tasks.fillers import family_filler
from interp.tasks.lexicon import Reader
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
        self.chat, self.turns = chat or item.is_chat, item.turns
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

    def from_as_written(self, modulus: int) -> list[Shifted]:
        """In order of phase. One has no filler, and the others a line of it in front, as tokens."""
        plain, reader = self.unmoved(), Reader(self.tokenizer)
        start = self._token_at(Place(0, 0), {}, self.tokens) if self.chat else len(reader.start())
        dot = reader.singles(unit.strip() for unit in _UNITS) or reader.inside(".")
        line_end = reader.inside("\n")[-1:] or dot[:1]
        found = []
        for k in range(modulus):
            filler = [*dot[:1] * (k - 1), *line_end][:k]
            query = replace(
                plain.query, tokens=[*self.tokens[:start], *filler, *self.tokens[start:]]
            )
            at = (start if self.fact is None else plain.position) + k
            found.append(Shifted(query, k, at, range(start, start + k), _later(plain.value, k)))
        return sorted(found, key=lambda each: each.position % modulus)

    def longest(self, modulus: int, shift: Shift) -> int:
        """The most tokens that any shift has, give or take a seam."""
        if self.item.filler:
            return len(self._query({}).tokens) + self.item.filler_tokens + modulus - 1
        dots = {at: self._dots(at, _UNITS[0], 0) for at in self._places(shift)}
        return len(self._query(dots).tokens) + modulus - 1

    @cached_property
    def tokens(self) -> Sequence[int]:
        """Of the item as it was written."""
        return self._query({}).tokens

    def answer_tokens(self, answer: str, spaced: bool) -> tuple[list[int], list[int]]:
        """The answer's tokens where it follows the prompt: any blank ones first, and the rest.

        If it would merge with the prompt's last token, it starts a token of its own.
        """
        ending, answer = self._ending, answer.rstrip() or answer
        lead = self.tokenizer.encode(ending, special=False)
        answer = " " * (spaced and not ending[-1:].isspace() and not answer[:1].isspace()) + answer
        try:
            ids = self.tokenizer.encode(ending + answer, special=False)
        except InterpError:
            ids = self.tokenizer.encode(f"{ending} {answer}", special=False)
        ids = ids[len(lead) :] if ids[: len(lead)] == lead else self._apart(answer)
        blank = next(
            (i for i, token in enumerate(ids) if self.tokenizer.decode([token]).strip()), 0
        )
        return ids[:blank], ids[blank:]

    def _apart(self, text: str) -> list[int]:
        """After a new line, since some tokenizers put a space at the start of a text."""
        lead, ids = (self.tokenizer.encode(x, special=False) for x in ("\n", f"\n{text}"))
        return ids[len(lead) :] if ids[: len(lead)] == lead else self.tokenizer.encode(text, False)

    def spacing(self) -> tuple[bool, bool]:
        """Whether a space comes between the prompt and its answer, and whether that is sure.

        The text decides if it has the prompt's last word before the answer. Else its last
        character does.
        """
        last, answer = self.turns[-1], self.item.answer[0]
        opens_reply = self.chat and last["role"] != "assistant" and self.tokenizer.has_template
        if self.item.filler or opens_reply or answer[:1].isspace():
            return False, True
        if not (word := re.search(r"(\w+\W?|\W)$", last["content"][-64:])) or word[0][-1].isspace():
            return False, True
        pattern = re.escape(word[0]) + "( ?)" + re.escape(answer.strip())
        if seen := {gap for turn in self.turns for gap in re.findall(pattern, turn["content"])}:
            return " " in seen, len(seen) == 1
        end = word[0][-1]
        has_spaces = unicodedata.east_asian_width(end) not in "WF"
        return has_spaces and (end.isalnum() or end in ".,:;?!)"), end in "?!"

    @cached_property
    def _ending(self) -> str:
        return self.tokenizer.decode(self.tokens[-8:])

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
        cuts = [common_start(base, tokens) for tokens in grown]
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
                cut = common_start(base, query.tokens)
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
        """The fact's first token, or the last word before the answer, or failing both ``start``."""
        if self.fact is None:
            return start
        tokens = self._query(fillers).tokens
        at = self._token_at(self.fact, fillers, tokens)
        if self.item.fact:
            return at
        before = (i for i in reversed(range(at)) if self.tokenizer.decode([tokens[i]]).strip())
        return max(0, next(before, 0))

    def _question_tokens(self, fillers: dict[Place, str], tokens: Sequence[int]) -> int:
        """Filler belongs to the document."""
        return len(tokens) - self._token_at(self.question, fillers, tokens)

    def _value(self, fillers: dict[Place, str], tokens: Sequence[int]) -> range:
        """From its first token, until the tokens spell all of it."""
        if (value := self.item.value) is None:
            return range(0)

        start, size = self._token_at(value[0], fillers, tokens), len("".join(value[1].split()))
        stops = range(start, min(len(tokens), start + _MOST_TOKENS_A_CHARACTER * size))
        return range(
            start, start + bisect_left(stops, size, key=partial(self._spelt, tokens, start))
        )

    def _spelt(self, tokens: Sequence[int], start: int, stop: int) -> int:
        """How many whole characters that are not blank these tokens give."""
        return len("".join(self.tokenizer.decode(tokens[start:stop]).split()).rstrip("\ufffd"))

    def _token_at(self, place: Place, fillers: dict[Place, str], tokens: Sequence[int]) -> int:
        """The token that holds the first character from a place on that is not blank."""
        cut = self._up_to(place, fillers)
        # Cutting the text short may change its last tokens. After them comes any template's end.
        start = common_start(tokens, cut)
        before = self._spelt(
            cut, start, len(cut) - common_start(tokens[start:][::-1], cut[start:][::-1])
        )
        for at in range(start, len(tokens)):
            if len("".join(self.tokenizer.decode(tokens[start : at + 1]).split())) > before and (
                self._spelt(tokens, start, at + 1) >= before
            ):
                return at
        return start

    def _up_to(self, place: Place, fillers: dict[Place, str]) -> list[int]:
        """The prompt's tokens without the rest of a place's message."""
        turns = self._turns(fillers)
        before = (at for at in fillers if at.message == place.message and at <= place)
        text = turns[place.message]["content"][
            : place.offset + sum(len(fillers[x]) for x in before)
        ]
        turns[place.message] = {**turns[place.message], "content": text.rstrip(" ")}
        return self._encode(turns)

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
            if self.item.spans:
                ids = self.tokenizer.encode(self.item.in_template(turns), special=False)
                start = list(Reader(self.tokenizer).start())
                return ids if ids[: len(start)] == start else start + ids
            if self.chat:
                return self.tokenizer.chat(turns)
            return self.tokenizer.encode(turns[0]["content"])
        except InterpError as error:
            raise InterpError(f"{self.item.id}: {error}") from None


class _Merged(Exception):
    """The tokenizer did not keep a filler's tokens apart."""


def _later(positions: range, count: int) -> range:
    return range(positions.start + count, positions.stop + count)


def common_start(one: Sequence[int], other: Sequence[int]) -> int:
    """How many tokens two prompts share at their start."""
    length = min(len(one), len(other))
    differs = np.flatnonzero(np.array(one[:length]) != np.array(other[:length]))
    return int(differs[0]) if len(differs) else length
