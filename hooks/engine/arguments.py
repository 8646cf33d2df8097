"""What a caller says about a pass, beside its tokens."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from interp.kernels.past import Past, Piece
from interp.kernels.tap import LARGEST_BLOCK


class SharedPasses(Protocol):
    """Such as ``SharedPasts``, which makes passes itself."""

    def skip(self, tokens: Tensor, past: Past, remaining: Tensor, how: "Pass") -> list[Piece]: ...

    def clear(self) -> None: ...


@dataclass(frozen=True)
class Pass:
    """How to run some prompts.

    Attributes:
        question: How many of their last tokens are the question. A scheme may cut before it.
        blank: The question's last tokens that start the reply, such as a lone space before a digit.
        stem: How many of their first tokens may be the same in every row, and in later batches.
        shared: The passes that need not be run again.
        whole: The checks found that no pass may be split.
        block_elements: As for a ``Tap``.
        segment_tokens: The tokens that go through a fused layer at a time; 0 lets the model say.
        progress: Whether a packed or streamed model may show a bar for its layers.
        left: Under a press, it is told the shares of the latest prompt's cache that were left.
    """

    question: int | None = None
    blank: int = 0
    stem: int = 0
    shared: SharedPasses | None = None
    whole: bool = False
    block_elements: int = LARGEST_BLOCK
    segment_tokens: int = 0
    progress: bool = True
    left: dict[str, float] | None = None


PLAIN = Pass()
