"""A user's items as a task."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Any, Self

import numpy as np

from interp.common.advice import call_of, spelled
from interp.errors import InterpError
from interp.readers.items import Item, Shift
from interp.tasks.prompts import Prompts, Sizes, Split, Task
from interp.tasks.reasoning import marks_of
from interp.tasks.shifting import Shifted, Shifter, common_start
from interp.tasks.templated import with_turns
from interp.tasks.tokenizer import Tokenizer

# A shorter stem saves less than a pass of its own costs.
_LEAST_STEM = 48


@dataclass(frozen=True)
class OwnTask(Task):
    """Each item is an example. Any of its answers will do.

    An ``unmoved`` item is given once, as it was written, since the grid moves instead.
    ``whole_turn`` is as for ``Shifter``.

    Attributes:
        respelt: The items whose answer has a space in front where their text suggests none, or the
            other way round.
        token: For a trace, the answer as it is, even if it is blank.
        as_written: Whether one shift has no filler at all.
    """

    items: tuple[Item, ...] = field()  # With no default.
    tokenizer: Tokenizer
    modulus: int
    shift: Shift = "fact"
    chat: bool = False
    seed: int = 0
    unmoved: bool = False
    whole_turn: bool = False
    respelt: frozenset[int] = frozenset()
    token: int | None = None
    as_written: bool = False
    title: str = ""
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def is_private(self) -> bool:
        return True

    @property
    def is_chat(self) -> bool:
        return self.chat or any(item.is_chat for item in self.items)

    @cached_property
    def length(self) -> int:
        """An upper bound, from one reading of each item."""
        if self.as_written:
            return max(len(self.shifter(n).tokens) for n in range(self.size)) + self.modulus - 1
        if self.unmoved:
            return max(len(self.shortest(n).query.tokens) for n in range(self.size))
        return max(self.shifter(n).longest(self.modulus, self.shift) for n in range(self.size))

    def describe(self) -> Mapping[str, Any]:
        places = [(item.fact_at, item.question_at) for item in self.items]
        listed = "".join(item.model_dump_json(exclude_defaults=True) for item in self.items)
        listed += repr([places, self.token])
        first = self._shifts(self.shifter(0))[0].query.tokens
        lost = sum(fact is None for fact, _ in places)
        axis, notes = "the fact's position", []
        if self.shift == "question":
            axis = "the last token's position"
        elif lost == self.size:
            axis = "the position at which the text starts"
        if self.is_chat and not self.tokenizer.has_template:
            notes.append(
                "The tokenizer has no chat template, so messages are counted as plain text"
            )
        return {
            "name": "own",
            "items": hashlib.sha256(listed.encode()).hexdigest()[:16],
            "tokens": hashlib.sha256(repr(first).encode()).hexdigest()[:16],
            **{
                name: getattr(self, name) for name in ("modulus", "length", "shift", "chat", "seed")
            },
            "answers": bool(self.items[0].answer),
            "unlocated": lost,
            "axis": axis,
            "notes": [*notes, *self.notes],
        }

    def require_one_fact(self) -> None:
        """Raise unless each item has one place whose phase counts, and all have the same kind."""
        lost = [item for item in self.items if item.fact_at is None]
        if not lost or self.shift == "question":
            return
        moved = f"move only the question with {spelled('shift', 'question')}"
        if unclear := [item for item in lost if item.rival_mentions and not item.filler]:
            mentions = unclear[0].rival_mentions
            more = f", as it is in {len(unclear) - 1} more item(s)" * (len(unclear) > 1)
            raise InterpError(
                f"{unclear[0].id}: {mentions[0][:40]!r} stands {len(mentions)} times, so it is "
                f"open whose phase counts{more}: give a fact whose words stand once, or "
                f"answer_start, or {moved}"
            )
        if len(lost) < self.size:
            raise InterpError(
                f"{lost[0].id}: the answer does not stand before the question, so {len(lost)} of "
                f"{self.size} items have no fact whose phase counts: give each a fact, or put "
                f"them in a file of their own, or {moved}"
            )

    def shifter(self, number: int) -> Shifter:
        item = self.items[number % self.size]
        return Shifter(item, number, self.tokenizer, self.chat, self.whole_turn)

    def haystack(self, example: int) -> int:
        number = example % self.size
        return example - number + self._on_document[number][0]

    def shifted(self, number: int) -> list[Shifted]:
        every, numbers = self._shifts(self.shifter(number)), self._on_document[number % self.size]
        if len(numbers) == 1:
            return every
        if numbers[0] not in self._stems:
            self._stems[numbers[0]] = self._stems_of(numbers)
        stems = self._stems[numbers[0]]
        return [replace(x, query=replace(x.query, stem=stems[x.shift])) for x in every]

    def shortest(self, number: int) -> Shifted:
        return min(self._shifts(self.shifter(number)), key=lambda each: len(each.query.tokens))

    @cached_property
    def _on_document(self) -> list[list[int]]:
        return _by_document(self.items)

    @cached_property
    def _stems(self) -> dict[int, dict[int, int]]:
        """Those of the haystacks that have been asked so far."""
        return {}

    def _stems_of(self, numbers: Sequence[int]) -> dict[int, int]:
        """For each shift, how many tokens before their questions all these items share."""
        stems: dict[int, Sequence[int]] = {}
        for number in numbers:
            for each in self._shifts(self.shifter(number)):
                own = each.query.tokens[: len(each.query.tokens) - max(1, each.query.question)]
                stems[each.shift] = own[: common_start(own, stems.get(each.shift, own))]
        return {shift: len(x) if len(x) >= _LEAST_STEM else 0 for shift, x in stems.items()}

    def _shifts(self, shifter: Shifter) -> list[Shifted]:
        if self.unmoved:
            return [shifter.unmoved()]
        if self.as_written:
            return shifter.from_as_written(self.modulus)
        return shifter.at_every_phase(self.modulus, self.shift)

    @property
    def has_long_values(self) -> bool:
        values = (self.shifter(number).unmoved().value for number in range(self.size))
        return self.shift != "question" and any(len(value) > 1 for value in values)

    @cached_property
    def has_long_answers(self) -> bool:
        """Whether some item has more to its answer than one token."""
        every = (self.candidates(n)[1] for n in range(self.size) if self.items[n].answer)
        return any(len(answers) > 1 or len(answers[0]) > 1 for answers in every)

    def candidates(self, number: int) -> tuple[list[int], list[list[int]], list[int]]:
        """Blank tokens that must come first, each answer's other tokens, and the rival's first."""
        shifter, item = self.shifter(number), self.items[number % self.size]
        if self.token is not None:
            return [], [[self.token]], []
        if not item.answer:
            raise InterpError(
                f"{item.id} has no answer to score: add one, or use {call_of('audit')}"
            )
        spaced = shifter.spacing()[0] != (number % self.size in self.respelt)
        blank, first = shifter.answer_tokens(item.answer[0], spaced)
        answers = [first]
        for other in item.answer[1:]:
            own, rest = shifter.answer_tokens(other, spaced)
            if blank and own != blank:  # The prompt ends with a blank that this one has inside.
                rest = self.tokenizer.encode(other.strip(), special=False)
            answers.append(rest if blank else own + rest)
        rivals = shifter.answer_tokens(item.rival, spaced)[1][:1] if item.rival else []
        if first[0] in rivals:
            raise InterpError(
                f"{item.id}: {item.answer[0]!r} and {item.rival!r} start with one token"
            )
        return blank, answers, rivals

    def open_spellings(self) -> dict[int, tuple[Sequence[int], tuple[int, int]]]:
        found = {}
        for number, item in enumerate(self.items):
            shifter = self.shifter(number)
            if item.answer and not (spacing := shifter.spacing())[1]:
                ways = (
                    shifter.answer_tokens(item.answer[0], x) for x in (spacing[0], not spacing[0])
                )
                usual, other = ([*blank, *rest][0] for blank, rest in ways)
                if usual != other:
                    found[number] = shifter.tokens, (usual, other)
        return found

    def with_respelt(self, examples: frozenset[int]) -> Self:
        return replace(self, respelt=examples)

    def first_prompt(self) -> tuple[list[int], int]:
        query = self.shortest(0).query
        return list(query.tokens), query.question

    def first(self, count: int) -> Self:
        return replace(self, items=self.items[:count])

    def fixed_texts(self, examples: Iterable[int], split: Split) -> Iterator[Prompts]:
        return self.groups(examples, split)  # Each is ``unmoved``.

    def sizes(self, judged: str | None) -> Iterator[Sizes]:
        for number, item in enumerate(self.items):
            shifted, answer = self.shortest(number), None
            if item.answer and not (judged == "reply" and self.is_chat):
                blank, answers, _ = self.candidates(number)
                answer = len(blank) + (1 if judged == "first token" else max(map(len, answers)))
            query, fact = shifted.query, shifted.position if shifted.value else None
            fact = None if self.shift == "question" else fact
            yield Sizes(item.id, len(query.tokens), query.question, answer, fact)

    def describe_scoring(self, scores: str | None) -> Mapping[str, Any]:
        return {"scores": scores} if scores and self.has_long_answers else {}

    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> Iterator[Prompts]:
        """There are no other examples to calibrate on, so there the same prompts are rotated:
        they have the same words and length, and end somewhere else."""
        for number in examples:
            blank, answers, rivals = self.candidates(number)
            marks = marks_of(self.tokenizer) if self.is_chat else None
            if marks and marks.precede_answer(self.shifter(number).tokens):
                raise InterpError(
                    "this chat template has the model reason or write a mark first, so the answer "
                    f"does not come next: use {call_of('audit')} with a large "
                    f"{spelled('max_tokens')}"
                )
            padded = np.array(list(zip_longest(*answers, fillvalue=-1))).T
            turn = np.random.default_rng([self.seed, number]).uniform(0.1, 0.5)
            for _, alike in groupby(self.shifted(number), key=lambda each: len(each.query.tokens)):
                shifted = list(alike)
                tokens = np.array([[*each.query.tokens, *blank] for each in shifted])
                filler = np.array([np.isin(range(tokens.shape[1]), s.filler) for s in shifted])
                corrupt = self._corrupt(number, tokens, filler, blank)
                if split == "calibration":
                    tokens[:, 1:] = np.roll(tokens[:, 1:], 1 + int(turn * tokens.shape[1]), axis=1)
                yield Prompts(
                    tokens=tokens,
                    example=np.full(len(tokens), number),
                    position=np.array([each.position for each in shifted]),
                    gold=np.full(len(tokens), answers[0][0]),
                    answers=np.tile(padded, (len(tokens), 1, 1)),
                    rivals=np.tile(np.array(rivals, np.int64), (len(tokens), 1)),
                    filler=filler,
                    corrupt=corrupt,
                    value=np.array([(each.value.start, each.value.stop) for each in shifted]),
                    question=np.array([each.query.question + len(blank) for each in shifted]),
                    blank=np.full(len(tokens), len(blank)),
                    stem=np.array([each.query.stem for each in shifted]),
                    shift=np.array(
                        [x.shift % self.modulus if x.query.stem else 0 for x in shifted]
                    ),
                )

    def _corrupt(
        self, number: int, tokens: np.ndarray, filler: np.ndarray, blank: list[int]
    ) -> np.ndarray:
        """The corrupt text's tokens in the places of the clean one's, with the same filler."""
        item = self.items[number % self.size]
        if (twin := item.corrupted) is None:
            return tokens[:, :0]
        twin = with_turns(twin, self.tokenizer, self.chat)
        shifter = Shifter(twin, number, self.tokenizer, self.chat, self.whole_turn)
        if (fact := item.fact_at) is not None:  # Only its message counts, as where filler goes.
            shifter.fact = fact._replace(offset=0)
        shifted = self._shifts(shifter)[0]
        words = np.delete([*shifted.query.tokens, *blank], list(shifted.filler))
        if more := len(words) - (~filler[0]).sum():
            raise InterpError(
                f"{item.id}: the corrupt prompt has {abs(more)} token(s) "
                f"{'more' if more > 0 else 'fewer'} "
                "than the clean one, and patching needs them to line up"
            )
        corrupt = tokens.copy()
        corrupt[~filler] = np.tile(words, len(tokens))
        return corrupt


def _by_document(items: Sequence[Item]) -> list[list[int]]:
    """For each item, all that have the same filler and the same text before their question."""
    documents: dict[object, list[int]] = {}
    found = []
    for number, item in enumerate(items):
        turns, (message, offset) = item.turns, item.question_at
        texts = [turn["content"] for turn in turns[:message]]
        texts.append(turns[message]["content"][:offset].rstrip())
        key = (item.filler, item.filler_tokens, item.is_chat, *texts) if any(texts) else number
        found.append(documents.setdefault(key, []))
        found[-1].append(number)
    return found


def half_of(items: Sequence[Item], half: int) -> list[Item]:
    """Those on every other document, or if they all have one, every other item."""
    if len(items) < 2:
        raise InterpError(f"{spelled('half')} takes at least two items")
    firsts = [numbers[0] for numbers in _by_document(items)]
    firsts = firsts if any(firsts) else [*range(len(items))]
    chosen = {*sorted({*firsts})[half - 1 :: 2]}
    return [item for item, first in zip(items, firsts, strict=True) if first in chosen]
