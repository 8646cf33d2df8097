"""The architecture of a lab model."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from interp.common.schema import Schema
from interp.models.pooling import Pooling, Sharing

FORMAT = "phase-interp lab model"
FORMAT_VERSION = 1


class AttentionConfig(Pooling):
    """One layer's attention."""

    tied: bool = False
    payload_maps: Sharing = "shared"
    payload_bias: bool = False
    payload_norm: bool = False
    rope_dims: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _payload_maps_fit(self) -> Self:
        self.map_of_slot(self.payload_maps)
        return self

    @property
    def _ring(self) -> int:
        by_block = tuple(slot // self.stride for slot in range(self.window))
        banked = self.window % self.stride == 0 and self.map_of_slot(self.payload_maps) == by_block
        return self.stride if banked else self.window


class LabConfig(Schema):
    """A whole model. ``attention`` has one item for all layers, or one for each."""

    vocab_size: PositiveInt
    n_layers: int = Field(default=2, ge=1, le=1024)
    d_model: PositiveInt = 64
    n_heads: PositiveInt = 4
    n_kv_heads: PositiveInt = 4
    d_head: PositiveInt = 16
    d_mlp: NonNegativeInt = 0
    qk_norm: bool = True
    tie_embeddings: bool = True
    rope_theta: PositiveFloat = 10_000.0
    norm_eps: PositiveFloat = 1e-6
    attention: tuple[AttentionConfig, ...] = (AttentionConfig(),)

    @field_validator("attention", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value,)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.n_heads % self.n_kv_heads:
            raise ValueError(f"n_kv_heads {self.n_kv_heads} must divide n_heads {self.n_heads}")
        if len(self.attention) not in (1, self.n_layers):
            raise ValueError(
                f"attention lists {len(self.attention)} layers; give 1 or all {self.n_layers}"
            )
        for attention in self.attention:
            dims = self.rope_dims(attention)
            if dims % 2 or dims > self.d_head:
                raise ValueError(f"rope_dims {dims} must be even and at most d_head {self.d_head}")
        return self

    @property
    def layers(self) -> tuple[AttentionConfig, ...]:
        listed = self.attention * (self.n_layers // len(self.attention))
        return tuple(each.in_layer(layer, self.n_layers) for layer, each in enumerate(listed))

    def rope_dims(self, attention: AttentionConfig) -> int:
        return self.d_head if attention.rope_dims is None else attention.rope_dims


class Initialisation(Schema):
    """The scales of a network's random starting weights."""

    common_embedding: NonNegativeFloat = 0.5
    query_key_similarity: float = Field(default=0.7, ge=0, le=1)
    query_entry_similarity: float = Field(default=0.0, ge=0, le=1)
    output_scale: NonNegativeFloat = 1.0
    final_gain: PositiveFloat = 0.1
    gate_noise: NonNegativeFloat = 0.0
    gate_cover: NonNegativeFloat = 0.0
