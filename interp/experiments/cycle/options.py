"""The options of ``interp.cycle``."""

from typing import Annotated, Self

from pydantic import field_validator, model_validator

from interp.common.advice import spelled
from interp.common.heads import Branch, parse_places
from interp.common.options import OneOrMany, Options, option
from interp.options.run import RunOptions
from interp.options.shared import HEAD_FLAG


class Shifts(Options):
    shifts: Annotated[tuple[int, ...], OneOrMany] | None = option(
        None,
        "tokens to move by; there may be several",
        {"name": "--shift", "action": "append", "type": int, "metavar": "N"},
        default_text="1 to 3 each way, or 1 for each head alone",
        min_length=1,
        max_length=1024,
    )
    where: Annotated[tuple[str, ...], OneOrMany] = option(
        "all", 'layers and KV heads such as ["L4", "L12H3"]', HEAD_FLAG, min_length=1
    )
    branch: Branch = option("both", "which gates move; both is every gate, an indexer's included")
    roll_weights: bool = option(
        False, "move the weights that the gates computed, not their parameters"
    )

    payload: bool = option(
        False,
        "move what each slot stores too, as V4 needs; that is its payload parameters, around the "
        "whole window",
    )
    windows: bool = option(
        False,
        "move the grid of windows, and leave the gates as they are; only this moves the boundary",
    )
    each_head: bool = option(False, "move each KV head in turn, to see which owns which phase")


class CycleOptions(Shifts, RunOptions):
    positional = ("model", "shifts")

    @field_validator("shift", mode="before")
    @classmethod
    def _not_for_shifts(cls, given: object) -> object:
        if not isinstance(given, str):
            raise ValueError("that is for a file's items; use shifts=")
        return given

    @model_validator(mode="after")
    def _one_kind_of_shift(self) -> Self:
        parse_places(self.where)
        if self.windows:
            on_gates = ["roll_weights", "payload", "each_head"]
            if self.branch != "both":
                on_gates.append("branch")
            self.refuse(
                on_gates, f"is for gates, and {spelled('windows', True)} moves a whole layer's grid"
            )
        if self.roll_weights:
            self.refuse(["payload"], f"goes with cycling, not {spelled('roll_weights', True)}")
        return self
