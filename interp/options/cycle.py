"""The options of ``interp.cycle``."""

from typing import Annotated, Literal

from pydantic import field_validator

from interp.common.heads import parse_heads
from interp.options.base import OneOrMany, option
from interp.options.shared import RunOptions

Branch = Literal["both", "keys", "values", "tied", "indexer"]


class CycleOptions(RunOptions):
    positional = ("model", "shifts")

    shifts: Annotated[tuple[int, ...], OneOrMany] | None = option(
        None,
        "slots to move by; there may be several",
        {"name": "--shift", "action": "append", "type": int, "metavar": "N"},
        usual="1 to 3 in each direction, as far as they differ at the stride",
        min_length=1,
        max_length=1024,
    )
    where: Annotated[tuple[str, ...], OneOrMany] = option(
        "all", 'layers and KV heads such as ["L4", "L12H3"]', None, min_length=1
    )
    branch: Branch = option("both", "which gates: both, keys, values, tied or indexer")
    roll_weights: bool = option(
        False, "move the weights that the gates computed, not their parameters"
    )

    @field_validator("where")
    @classmethod
    def _readable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names if names != ("all",) else ():
            parse_heads(name)
        return names
