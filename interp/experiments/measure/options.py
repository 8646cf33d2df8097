"""The options of ``interp.measure``."""

from dataclasses import replace
from typing import Self

from pydantic import model_validator

from interp.common.limits import MAX_MODULUS
from interp.common.options import option
from interp.errors import InterpError
from interp.options.run import RunOptions
from interp.options.shared import Judged
from interp.options.tasks import ItemsSpec
from interp.options.values import ReplyFunction, Setup


class MeasureOptions(RunOptions):
    servers = True

    average: int = option(
        1,
        "average over this many shifted copies of each prompt; each is one more token along and "
        "costs a pass, and the answer's probabilities are averaged",
        ge=1,
        le=MAX_MODULUS,
    )

    @property
    def judged(self) -> Judged:
        return super().judged if self.average == 1 else "first token"

    @property
    def can_move_grid(self) -> bool:
        return self.average == 1

    def setup(self) -> Setup:
        setup = super().setup()
        return replace(setup, scoring=replace(setup.scoring, margins=True))

    @model_validator(mode="after")
    def _can_average(self) -> Self:
        if self.average > 1 and isinstance(self.model, ReplyFunction):
            raise InterpError("a function gives no probabilities to average")
        return self

    def without_effect(self) -> dict[str, str]:
        is_file = isinstance(self.task_spec, ItemsSpec)
        return super().without_effect() | ({"seed": "on a file's items"} if is_file else {})
