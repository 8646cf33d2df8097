"""The options of ``interp.diagnose``."""

from typing import Self

from pydantic import model_validator

from interp.options.run import RunOptions


class DiagnoseOptions(RunOptions):
    unused = ("half", "ray", "ray_workers", "ray_gpus")
    servers = True

    @property
    def can_move_grid(self) -> bool:
        return True

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        self.refuse(self.unused, "does not go with diagnose: give it to a step's own command")
        return self
