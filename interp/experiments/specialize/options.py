"""The options of ``interp.specialize``."""

from typing import Self

from pydantic import model_validator

from interp.experiments.ablate.options import AblateOptions


class SpecializeOptions(AblateOptions):
    unused = ("positions", "selection", "calibration", "keep_only")

    @model_validator(mode="after")
    def _counts_answers(self) -> Self:
        self.refuse(self.unused, "is for interp.ablate")
        if self.metric != "accuracy":
            raise ValueError(
                "specialization counts the answers that a knockout breaks: use accuracy"
            )
        return self
