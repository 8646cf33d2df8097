"""The options of ``interp.circuit``."""

from typing import Literal, Self

from pydantic import model_validator

from interp.common.options import option
from interp.options.run import RunOptions
from interp.options.shared import Judged, UnitOptions


class Sought(UnitOptions):
    phase: int = option(..., "the phase whose circuit to find", {"required": True}, ge=0)
    positions: Literal["final", "all"] = option(
        "final", "where parts are knocked out and paths start; all costs a pass for each part"
    )


class CircuitOptions(Sought, RunOptions):
    positional = ("model", "phase")
    unused = ("metric", "move")

    @model_validator(mode="after")
    def _counts_answers(self) -> Self:
        self.refuse(["metric"], "does not go with circuit, which counts right answers")
        return self

    @property
    def judged(self) -> Judged:
        return "first token"
