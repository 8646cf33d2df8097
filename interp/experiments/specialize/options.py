"""The options of ``interp.specialize``."""

from typing import Self

from pydantic import model_validator

from interp.common.advice import call_of
from interp.experiments.ablate.options import AblateOptions


class SpecializeOptions(AblateOptions):
    unused = ("positions", "selection", "calibration", "keep_only")

    @model_validator(mode="after")
    def _counts_answers(self) -> Self:
        self.refuse(self.unused, f"is for {call_of('ablate')}")
        if self.metric != "accuracy":
            raise ValueError(
                "specialization counts the answers that a knockout breaks: use accuracy"
            )
        return self
