"""What a task hands to an evaluator."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from interp.common.advice import call_of
from interp.errors import InterpError
from interp.readers.items import Item

# The two splits share no example.
Split = Literal["evaluation", "calibration"]


def _unset() -> NDArray[np.int64]:
    return np.zeros((), np.int64)


@dataclass(frozen=True)
class Prompts:
    """Prompts of one length, with a row for each example at each phase.

    Attributes:
        tokens: [prompt, pos]; the model is scored on the token that follows.
        example: Which example a prompt renders.
        position: The token whose phase counts, on these ids.
        gold: The right next token.
        rivals: [prompt, rival]; the wrong answers that the prompt offers. With none, every
            other token is one.
        filler: [prompt, pos]; the tokens that only move the others. The others have the same
            roles, in the same order, at every phase of an example.
        answers: [prompt, answer, token]; each right answer whole, padded with -1. By default, gold.
        corrupt: [prompt, pos]; the prompts to patch from, if a user has given them.
        key: Where the key stands. By default, at ``position``.
        value: [prompt, 2]; where the value starts and stops. By default 0 and 0, for unknown.
        question: How many of the last tokens are the question. By default none.
        blank: How many of those start the reply, as a lone space before a digit does. The user's
            own prompt ends before them, and a scheme cuts there. By default none.
        offset: How many tokens early the grid's windows close. By default none.
        stem: How many first tokens other questions share: a haystack at one shift. By default none.
        shift: With a stem, which shift that is. Prompts of one haystack and shift have one stem.
    """

    tokens: NDArray[np.int64]
    example: NDArray[np.int64]
    position: NDArray[np.int64]
    gold: NDArray[np.int64]
    rivals: NDArray[np.int64]
    filler: NDArray[np.bool_]
    answers: NDArray[np.int64] = field(default_factory=_unset)
    corrupt: NDArray[np.int64] = field(default_factory=_unset)
    key: NDArray[np.int64] = field(default_factory=_unset)
    value: NDArray[np.int64] = field(default_factory=_unset)
    question: NDArray[np.int64] = field(default_factory=_unset)
    blank: NDArray[np.int64] = field(default_factory=_unset)
    offset: NDArray[np.int64] = field(default_factory=_unset)
    stem: NDArray[np.int64] = field(default_factory=_unset)
    shift: NDArray[np.int64] = field(default_factory=_unset)

    def __post_init__(self) -> None:
        zeros = np.zeros((len(self), 2), np.int64)
        defaults = {"corrupt": self.tokens[:, :0], "answers": self.gold[:, None, None]}
        defaults |= {"key": self.position, "value": zeros}
        defaults |= dict.fromkeys(["question", "blank", "offset", "stem", "shift"], zeros[:, 0])
        for name, default in defaults.items():
            if not getattr(self, name).ndim:
                object.__setattr__(self, name, default)

    def phase(self, modulus: int) -> NDArray[np.int64]:
        return (self.position + self.offset) % modulus

    @property
    def has_long_answers(self) -> bool:
        return self.answers.shape[1:] != (1, 1)

    @property
    def value_position(self) -> NDArray[np.int64]:
        """Where the answer stands after the key. If that is not known, the first gold token after
        it, or else the next token."""
        length = self.tokens.shape[1]
        found = (self.tokens == self.gold[:, None]) & (np.arange(length) > self.key[:, None])
        following = (self.key + 1).clip(max=length - 1)
        sought = np.where(found.any(axis=1), found.argmax(axis=1), following)
        return np.where(self.value[:, 0] > self.key, self.value[:, 0], sought)

    def swapped(self) -> "Prompts":
        """The twins to patch from. Their answer is the last rival, and this one takes its place.

        Unless they are given, the needle and that rival exchange values, so the form stays.
        """
        tokens, gold, rival = self.corrupt, self.gold[:, None], self.rivals[:, -1:]
        if not tokens.size:
            if not rival.size or not (self.tokens == gold).any(axis=1).all():
                raise InterpError(
                    "donor value swaps the answer in the prompt for its rival, so each item needs "
                    "both: add a rival column or a corrupt one, or use donor phase"
                )
            tokens = np.where(
                self.tokens == gold, rival, np.where(self.tokens == rival, gold, self.tokens)
            )
        twins = replace(self, tokens=tokens, corrupt=self.tokens, stem=0 * self.stem)
        if not rival.size:
            return twins
        rivals = np.hstack([self.rivals[:, :-1], gold])
        return replace(twins, gold=rival[:, 0], rivals=rivals, answers=rival[:, None])

    def as_sent(self) -> "Prompts":
        """Without their ``blank``, which is then the right next token, and has no rival."""
        if not (count := int(self.blank[0])):
            return self
        gold = self.tokens[:, -count]
        return replace(
            self,
            tokens=self.tokens[:, :-count],
            filler=self.filler[:, :-count],
            corrupt=self.corrupt[:, :-count],
            question=self.question - count,
            blank=0 * self.blank,
            gold=gold,
            answers=gold[:, None, None],
            rivals=self.rivals[:, :0],
        )

    @staticmethod
    def concatenate(groups: Sequence["Prompts"]) -> "Prompts":
        columns = {name: [vars(each)[name] for each in groups] for name in vars(groups[0])}
        return Prompts(**{name: np.concatenate(parts) for name, parts in columns.items()})

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Prompts":
        return Prompts(**{name: column[rows] for name, column in vars(self).items()})


def joined(groups: Iterable[Prompts]) -> Iterator[Prompts]:
    """The same prompts, with all the groups of one shape and one place of the cut as one."""
    alike: dict[tuple[int, ...], list[Prompts]] = {}
    for prompts in groups:
        shape = tuple(size for column in vars(prompts).values() for size in column.shape[1:])
        alike.setdefault((*shape, *prompts.question[:1], *prompts.blank[:1]), []).append(prompts)
    return map(Prompts.concatenate, alike.values())


class Sizes(NamedTuple):
    """Of one prompt as a user would send it, in tokens. ``answer`` counts those that are judged,
    and any blank before them; it is ``None`` if a reply may go on for any number. ``fact`` is where
    the fact starts, if that is known."""

    name: str
    prompt: int
    question: int
    answer: int | None
    fact: int | None = None


class Task(ABC):
    """Examples by number. An example is the same whichever others are asked for with it.

    Attributes:
        length: The tokens of the longest prompt.
        size: How many examples there are; ``None`` if there is no end to them.
        title: What a user's file or text is called.
        items: A user's own, if it has any.
        reply_tokens: How many tokens a model may generate to give its answer.
    """

    reply_tokens: ClassVar[int] = 1

    if TYPE_CHECKING:

        @property
        def modulus(self) -> int: ...
        @property
        def length(self) -> int: ...
        @property
        def size(self) -> int | None: ...
        @property
        def title(self) -> str: ...
        @property
        def items(self) -> tuple[Item, ...]: ...
    else:
        size, title, items = None, "", ()

    @abstractmethod
    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> Iterable[Prompts]:
        """Each example once for each residue of its key's position, in groups of one length."""

    @abstractmethod
    def describe(self) -> Mapping[str, Any]:
        """Everything that decides the prompts, as JSON values."""

    def haystack(self, example: int) -> int:
        """The first example that is asked of the same records or document as this one."""
        return example

    def key_mentions(self) -> list[range]:
        """The positions of each mention of the key in the question, from the end: -1 is the last.
        There are none unless every prompt has them there."""
        return []

    def describe_scoring(self, scores: str | None) -> Mapping[str, Any]:
        """Whatever else decides the rows of a job with these ``scores``."""
        return {}

    def fixed_texts(self, examples: Iterable[int], split: Split) -> Iterator[Prompts]:
        """One prompt for each example, for a moving grid. The examples take the phases in turn, so
        that the distance from fact to end is even modulo the stride."""
        for prompts in self.groups(examples, split):
            in_turn = prompts.phase(self.modulus) == prompts.example % self.modulus
            if in_turn.any():
                yield prompts[np.flatnonzero(in_turn)]

    def sizes(self, judged: str | None) -> Iterator[Sizes]:
        """Of each prompt that may differ from the others in them."""
        prompts = next(iter(self.groups([0])))
        tokens, question = self.first_prompt()
        answer = 1 if judged == "first token" else prompts.answers.shape[2]
        name = f"task {self.describe()['name']}"
        yield Sizes(name, len(tokens), question, int(prompts.blank[0]) + answer)

    def first_prompt(self) -> tuple[list[int], int]:
        """Its tokens as a user would send them, and how many of them are the question."""
        prompts = next(iter(self.groups([0])))
        blank = int(prompts.blank[0])
        return prompts.tokens[0, : -blank or None].tolist(), int(prompts.question[0]) - blank

    def moved_on(self, tokens: np.ndarray, count: int) -> np.ndarray:
        """The same prompts, with all but their start tokens ``count`` positions later."""
        if count:
            raise InterpError(
                "average is for needle suites and text; "
                f"{call_of('audit')} gives a file's every shift"
            )
        return tokens

    def as_request(self, tokens: list[int]) -> str:
        """A prompt as a user's turn in a chat."""
        raise InterpError(
            f"the chat route cannot continue a text; for a file, use {call_of('audit')}"
        )

    def first(self, count: int) -> Self | None:
        """The task of its first examples, if further ones make it another task."""
        return None

    def open_spellings(self) -> dict[int, tuple[Sequence[int], tuple[int, int]]]:
        """For each example whose text leaves it open whether a space comes before the answer: its
        tokens, and the answer's first token in the usual spelling and in the other."""
        return {}

    def with_respelt(self, examples: frozenset[int]) -> Self:
        return self

    @property
    def is_private(self) -> bool:
        """Whether its prompts hold a user's own text, which a result does not copy unasked."""
        return False

    @property
    def is_chat(self) -> bool:
        return False

    @property
    def has_long_values(self) -> bool:
        """Whether the phases move a value that has several tokens."""
        return False


def require_facts(task: Task) -> None:
    """Raise unless the task knows where the needle stands in every prompt."""
    if lost := task.describe().get("unlocated"):
        raise InterpError(
            f"this follows the fact through the model, and it was not found in {lost} item(s): "
            "add a fact column"
        )
