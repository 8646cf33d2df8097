"""The options of ``interp.diagnose``."""

from typing import Self

from pydantic import model_validator

from interp.common.limits import MAX_EXAMPLES
from interp.common.options import option
from interp.options.run import RunOptions


class DiagnoseOptions(RunOptions):
    unused = ("half", "ray", "ray_workers", "ray_gpus")
    servers = True

    examples: int | None = option(
        None,
        "examples per phase in the first step; later steps take fewer",
        default_text="as in measure, but at most 200 of a text",
        ge=1,
        le=MAX_EXAMPLES,
    )

    @property
    def can_move_grid(self) -> bool:
        return True

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        self.refuse(self.unused, "does not go with diagnose: give it to a step's own command")
        return self
