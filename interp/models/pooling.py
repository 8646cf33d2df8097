"""How a layer pools its tokens, for lab models and retrofits alike."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from interp.common.schema import Schema
from interp.kernels.geometry import Geometry

Sharing = Literal["shared", "half", "slot"] | tuple[NonNegativeInt, ...]


class Pooling(Schema):
    """Which tokens a layer pools, and by what gate. ``docs/training.md`` explains each field."""

    memory: Literal["window", "tail", "full"] = "window"
    window: PositiveInt = 8
    stride: PositiveInt = 8
    offset: NonNegativeInt = 0
    stagger: Literal["none", "layers", "heads"] = "none"
    local: PositiveInt = 16
    gate: Literal["scalar", "vector", "mean"] = "scalar"
    gate_maps: Sharing = "slot"
    gate_bias: bool = True

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if self.window < self.stride:
            raise ValueError(f"window {self.window} must be at least the stride, {self.stride}")
        if self.offset >= self.stride:
            raise ValueError(f"offset {self.offset} must be less than the stride, {self.stride}")
        if self.stagger == "heads" and self.memory == "tail":
            raise ValueError("heads that are staggered share no tail: use memory window")
        self.map_of_slot(self.gate_maps)
        return self

    def in_layer(self, layer: int, n_layers: int) -> Self:
        """Staggered layers spread their offsets evenly over the stride."""
        if self.stagger != "layers":
            return self
        step = layer * self.stride // min(n_layers, self.stride)
        return self.model_copy(update={"offset": (self.offset + step) % self.stride})

    def first_slots(self, kv_heads: int) -> tuple[int, ...]:
        """Where each KV head's window starts, in the one that spans those of all heads."""
        spread = self.stride if self.stagger == "heads" else 0
        return tuple(head * spread // kv_heads for head in range(kv_heads))

    def geometry(self, kv_heads: int) -> Geometry:
        if self.memory == "full":
            return Geometry()
        window = self.window + max(self.first_slots(kv_heads))
        local = self.local if self.memory == "window" else None
        tail = self.memory == "tail"
        slotted = self.gate != "mean" and (self.gate_bias or max(self.map_of_slot(self.gate_maps)))
        cycle = self._ring if slotted else 0
        return Geometry(window, self.stride, self.offset, local, tail, cycle=cycle)

    @property
    def _ring(self) -> int:
        return self.window

    def map_of_slot(self, sharing: Sharing) -> tuple[int, ...]:
        """The index of the matrix that each slot uses."""
        if isinstance(sharing, tuple):
            maps = sharing
        else:
            count = {"shared": 1, "half": 2, "slot": self.window}[sharing]
            maps = tuple(slot * count // self.window for slot in range(self.window))
        if len(maps) != self.window or set(maps) != set(range(max(maps) + 1)):
            raise ValueError(
                f"maps {list(maps)} must give each of the {self.window} slots a number, "
                "counting from 0 with none left out"
            )
        return maps
