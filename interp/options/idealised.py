"""The sizes of the paper's idealised model, and of its training."""

from functools import partial
from typing import Self

from pydantic import model_validator

from interp.common.limits import MAX_EXAMPLES, MAX_SEED
from interp.common.options import UNSET, Options, option

_setting = partial(option, flag=UNSET)


class Setting(Options):
    """The idealised model and its training."""

    slots: int = _setting(4, "tokens in a chunk, S", ge=3, le=32)
    heads: int = _setting(3, "heads, fewer than the slots", ge=1)
    chunks: int = _setting(4, "chunks in a prompt, L", ge=4, le=32)
    vocabulary: int = _setting(256, "distinct tokens, N", le=16_384)
    kappa: float = _setting(1.0, "the product that all embeddings share", gt=0)
    gamma: float = _setting(1.0, "the scale of attention scores", gt=0, le=1)
    beta: float = _setting(4.0, "the scale of the logits", gt=0)
    steps: int = _setting(300, "steps of gradient descent", ge=1, le=1_000_000)
    rate: float = _setting(5.0, "the step size", gt=0)
    runs: int = _setting(200, "independent random starts", ge=1, le=MAX_EXAMPLES)
    seed: int = _setting(0, "decides the starts and prompts", ge=0, le=MAX_SEED)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.heads >= self.slots:
            raise ValueError(f"{self.heads} heads need more than {self.slots} slots")
        if self.vocabulary <= self.chunks * self.slots:
            raise ValueError(
                f"the vocabulary must exceed the {self.chunks * self.slots} prompt tokens"
            )
        return self
