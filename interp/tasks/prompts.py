"""What a task hands to a scorer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

# The two splits share no example.
Split = Literal["evaluation", "calibration"]


@dataclass(frozen=True)
class Prompts:
    """Prompts of one length, with a row for each example at each phase.

    Attributes:
        tokens: [prompt, pos]; the model is scored on the token that follows.
        example: Which example a prompt renders.
        position: Where its key stands, counted on these ids.
        gold: The right next token.
        rivals: [prompt, rival]; the wrong answers that the prompt offers.
        filler: [prompt, pos]; the tokens that only move the others. The others have the same
            roles, in the same order, at every phase of an example.
    """

    tokens: NDArray[np.int64]
    example: NDArray[np.int64]
    position: NDArray[np.int64]
    gold: NDArray[np.int64]
    rivals: NDArray[np.int64]
    filler: NDArray[np.bool_]

    @property
    def value_position(self) -> NDArray[np.int64]:
        """Where the answer stands: the first gold token after the key."""
        later = np.arange(self.tokens.shape[1]) > self.position[:, None]
        return np.asarray(((self.tokens == self.gold[:, None]) & later).argmax(axis=1))

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Prompts":
        return Prompts(**{name: column[rows] for name, column in vars(self).items()})


class Task(Protocol):
    """Examples by number. An example is the same whichever others are asked for with it."""

    @property
    def modulus(self) -> int: ...

    @property
    def length(self) -> int: ...

    @property
    def reply_tokens(self) -> int:
        """How many tokens a model may generate to give its answer."""

    def prompts(self, examples: Iterable[int], split: Split = "evaluation") -> Prompts:
        """Each example once for each residue of its key's position, in order of residue."""

    def describe(self) -> Mapping[str, Any]:
        """Everything that decides the prompts, as JSON values."""
