"""Which heads to knock out, and how. Checked before anything slow is loaded."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from interp.common.heads import Head, HeadLayout, Reads, Unit, parse_heads
from interp.common.limits import MAX_EXAMPLES
from interp.common.schema import Schema
from interp.errors import InterpError

Mode = Literal["mean", "zero", "resample"]
Selection = Literal["recomputed", "frozen"]
Positions = Literal["final", "all"] | int


class KnockoutOptions(Schema):
    heads: tuple[str, ...]
    mode: Mode = "mean"
    positions: Literal["final", "all"] | PositiveInt = "final"
    unit: Unit | None = None
    reads: Reads = "all"
    selection: Selection = "recomputed"
    calibration: int = Field(default=16, ge=1, le=MAX_EXAMPLES)

    @field_validator("heads")
    @classmethod
    def _readable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("name at least one, such as L12H3")
        for name in names:
            if name not in ("all", "layers"):
                parse_heads(name)
        return names

    @field_validator("positions", mode="before")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if value not in ("final", "all") and not (str(value).isdecimal() and int(value) > 0):
            raise ValueError(f"{value!r} is not final, all, or a number of last positions")
        return value

    def last(self, length: int) -> int | None:
        """How many final positions are edited; ``None`` for all."""
        if isinstance(self.positions, str):
            return 1 if self.positions == "final" else None
        if self.positions > length:
            raise InterpError(f"positions is {self.positions}, but a prompt has {length} tokens")
        return self.positions

    def groups(self, layout: HeadLayout, swept: list[int]) -> list[tuple[Head, ...]]:
        """The heads of each knockout. ``all`` and ``layers`` cover the ``swept`` layers."""
        groups: list[tuple[Head, ...]] = []
        for name in self.heads:
            if name == "all":
                groups += [(head,) for head in layout.all() if head.layer in swept]
            elif name == "layers":
                groups += [(Head(layer),) for layer in swept]
            else:
                groups.append(parse_heads(name))
        return groups
