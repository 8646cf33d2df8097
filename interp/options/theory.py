"""The settings of the idealised model. Checked before anything slow is loaded."""

from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from interp.common.limits import MAX_EXAMPLES, MAX_SEED
from interp.common.schema import Schema


class Setting(Schema):
    """Each field's description is also its flag's help."""

    slots: int = Field(default=4, ge=3, le=32, description="tokens in a chunk, S")
    heads: int = Field(default=3, ge=1, description="heads, fewer than the slots")
    chunks: int = Field(default=4, ge=4, le=32, description="chunks in a prompt, L")
    vocabulary: int = Field(default=256, le=16_384, description="distinct tokens, N")
    kappa: PositiveFloat = Field(default=1.0, description="the product that all embeddings share")
    gamma: float = Field(default=1.0, gt=0, le=1, description="scale of attention scores")
    beta: PositiveFloat = Field(default=4.0, description="scale of the logits")
    steps: int = Field(default=300, ge=1, le=1_000_000, description="steps of gradient descent")
    rate: PositiveFloat = Field(default=5.0, description="the step size")
    runs: int = Field(default=200, ge=1, le=MAX_EXAMPLES, description="independent random starts")
    seed: int = Field(default=0, ge=0, le=MAX_SEED, description="decides the starts and prompts")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.heads >= self.slots:
            raise ValueError(f"{self.heads} heads need more than {self.slots} slots")
        if self.vocabulary <= self.chunks * self.slots:
            raise ValueError(
                f"the vocabulary must exceed the {self.chunks * self.slots} prompt tokens"
            )
        return self
