"""Which gates to shift, and by how much. Checked before anything slow is loaded."""

from typing import Literal

from pydantic import Field, field_validator

from interp.common.heads import parse_heads
from interp.common.schema import Schema

Branch = Literal["both", "keys", "values", "tied", "indexer"]


class ShiftOptions(Schema):
    shifts: tuple[int, ...] | None = Field(min_length=1, max_length=1024)
    where: tuple[str, ...] = Field(min_length=1)
    branch: Branch
    roll_weights: bool

    @field_validator("where")
    @classmethod
    def _readable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names if names != ("all",) else ():
            parse_heads(name)
        return names
