"""What needle suites have in common: one set of records, asked one question or many."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.tasks.prompts import Prompts, Split, Task, joined
from interp.tasks.tokenizer import Tokenizer

# So many last tokens of a stem are read with a question. The first half only sets the context.
_SEAM = 32


@dataclass(frozen=True)
class Stems:
    """A haystack up to the question, [shift, pos]. Shifts are in order of one record's phase."""

    tokens: np.ndarray
    filler: np.ndarray

    def asked(self, padding: Sequence[int], ending: Sequence[int], **columns: Any) -> Prompts:
        """At each shift, with more filler and then a question. Each column has one row for all
        shifts, or a row for each."""
        shifts, stem = self.tokens.shape
        tail = np.array([*padding, *ending])
        is_padding = np.arange(len(tail)) < len(padding)
        rows = {name: np.array(x) for name, x in columns.items()}
        return Prompts(
            tokens=np.hstack([self.tokens, np.tile(tail, (shifts, 1))]),
            filler=np.hstack([self.filler, np.tile(is_padding, (shifts, 1))]),
            stem=np.full(shifts, stem),
            shift=np.arange(shifts),
            **{name: x.repeat(shifts // len(x), axis=0) for name, x in rows.items()},
        )

    def read_back(self, tokenizer: Tokenizer, tail: Sequence[int]) -> bool:
        """Whether these tokens, the last an answer's, stay as they are after every stem."""
        for end in {tuple(row) for row in self.tokens[:, -_SEAM:].tolist()}:
            for ids in ([*end, *tail[:-1]], [*end, *tail]):
                checked = ids[len(end) // 2 :]
                if tokenizer.encode(tokenizer.decode(ids), False)[-len(checked) :] != checked:
                    return False
        return True


class Suite(Task):
    """Each run of ``questions`` examples is asked of one haystack."""

    if TYPE_CHECKING:

        @property
        def questions(self) -> int: ...
        @property
        def seed(self) -> int: ...

    @abstractmethod
    def _at_every_shift(self, example: int, split: Split) -> Prompts: ...

    def haystack(self, example: int) -> int:
        return example - example % self.questions

    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> list[Prompts]:
        return [*joined(self._example(number, split) for number in examples)]

    def fixed_texts(self, examples: Iterable[int], split: Split) -> Iterator[Prompts]:
        """Haystacks take the shifts in turn, so that the distance from fact to end is even modulo
        the stride."""
        turns = (
            self._unshared(self._at_every_shift(n, split))[np.array([turn % self.modulus])]
            for n in examples
            for turn in [n // self.questions]
        )
        return joined(turns)

    def _example(self, number: int, split: Split) -> Prompts:
        prompts = self._unshared(self._at_every_shift(number, split))
        return prompts[np.argsort(prompts.phase(self.modulus))]

    def _unshared(self, prompts: Prompts) -> Prompts:
        """A haystack's only question shares nothing."""
        if self.questions > 1:
            return prompts
        return replace(prompts, stem=0 * prompts.stem, shift=0 * prompts.shift)

    def _turn(self, example: int) -> int:
        """Which of the asked records an example gets. It is the same in both splits, so that their
        prompts have one phase at one shift."""
        if self.questions == 1:
            return 0
        haystack, place = divmod(example, self.questions)
        order = np.random.default_rng([self.seed, 2, haystack]).permutation(self.questions)
        return int(order[place])

    def _padding(self, example: int) -> int:
        """How much filler after the stem makes an example end at its own phase."""
        return self.modulus - 1 - (self.length - 1 - example) % self.modulus


def askable(records: int, step: int, after: int, window: int) -> range:
    """The records that are at neither end of the list, nor in the question's local window.

    They are at least ``step`` tokens apart, and at least ``after`` tokens follow the last.
    """
    too_near = max(1, -(-(window - 1 - after) // step))
    return range(1, max(1, records - too_near))


def nearest(target: int, count: int, among: range) -> range:
    first = max(among.start, min(target - count // 2, among.stop - count))
    return range(first, first + count)


def require_room(questions: int, room: int, records: int) -> None:
    if questions > max(1, room):
        raise InterpError(
            f"{records} records are too few for {questions} questions, since none that is asked "
            "may be at an end of the list, in the model's local window, or a demonstration: use "
            f"{spelled('questions', max(1, room))}, or more {spelled('records')} and "
            f"{spelled('length')}"
        )
