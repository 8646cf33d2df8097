"""The architecture of a lab model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, WrapValidator, field_validator, model_validator
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from interp.common.schema import Schema
from interp.errors import InterpError
from interp.models.pooling import Pooling, Sharing

FORMAT = "phase-interp lab model"
FORMAT_VERSION = 1


class OwnPooling(str):
    """A user's class, of which only the name is saved. ``kind`` is the class, if it was given."""

    PREFIX = "own:"
    kind: type | None = None

    @classmethod
    def validate(cls, given: Any, built_in: Any) -> Any:
        if isinstance(given, type):
            named = cls(cls.PREFIX + given.__name__)
            named.kind = given
            return named
        if isinstance(given, str) and given.startswith(cls.PREFIX):
            return given if isinstance(given, cls) else cls(given)
        return built_in(given)


class AttentionConfig(Pooling):
    """One layer's attention."""

    gate: Annotated[
        Literal["scalar", "vector", "mean", "mlp"],
        WrapValidator(OwnPooling.validate),
        PlainSerializer(lambda gate: "".join(gate)),
    ] = "scalar"  # type: ignore[assignment]
    tied: bool = False
    payload_maps: Sharing = "shared"
    payload_bias: bool = False
    payload_norm: bool = False
    rope_dims: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _payload_maps_fit(self) -> Self:
        self.map_of_slot(self.payload_maps)
        of_gates = {"payload_maps", "payload_bias", "payload_norm", "gate_maps", "gate_bias"}
        given = self.model_dump(include=of_gates, exclude_defaults=True)
        if not self.is_gated and (given or self.stagger == "heads"):
            raise ValueError(
                f"{next(iter(given), 'stagger by heads')} is for a gate, not {self.gate}"
            )
        return self

    @property
    def is_gated(self) -> bool:
        return self.gate in ("scalar", "vector", "mean")

    @property
    def _ring(self) -> int:
        if not self.is_gated:
            return 0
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

    def with_pooling(self, kind: type | None) -> Self:
        """With the class that its layers name."""
        if kind is None:
            return self
        own = OwnPooling.validate(kind, str)
        if not isinstance(own, OwnPooling) or all(x.gate != own for x in self.attention):
            raise InterpError(
                f"this model pools with {self.attention[-1].gate}, and not with {kind!r}"
            )
        layers = (
            x.model_copy(update={"gate": own}) if x.gate == own else x for x in self.attention
        )
        return self.model_copy(update={"attention": tuple(layers)})

    @property
    def own_pooling(self) -> type | None:
        return next((x.gate.kind for x in self.attention if isinstance(x.gate, OwnPooling)), None)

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
