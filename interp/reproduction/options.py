"""The options of ``interp.reproduce``."""

from typing import Self

from pydantic import model_validator

from interp.common.files import PathLike
from interp.common.limits import MAX_EXAMPLES, MAX_SEED
from interp.common.options import option
from interp.options.shared import DIR, ClusterOptions, DeviceOptions, OutputOptions


class ReproduceOptions(OutputOptions, DeviceOptions, ClusterOptions):
    positional = ("out",)

    out: PathLike | None = option(
        None,
        "a folder for every result and the table, where a rerun resumes; the command's default is "
        "runs/reproduce",
        DIR | {"default": "runs/reproduce"},
    )
    retrain: bool = option(False, "train the family anew, and use that in place of the bundled one")
    examples: int = option(
        200, "examples per phase, and runs of the idealised model", ge=1, le=MAX_EXAMPLES
    )
    seed: int = option(0, "decides the examples, not the models", ge=0, le=MAX_SEED)
    repeats: int = option(3, "how many evaluation seeds, counting up from seed", ge=1, le=100)

    @model_validator(mode="after")
    def _training_fits(self) -> Self:
        if self.ray and not self.retrain:
            raise ValueError("ray shares out the family's training, so it goes with retrain")
        if self.retrain and self.out is None:
            raise ValueError("retrain needs a folder for the models: give out")
        if self.seed + self.repeats - 1 > MAX_SEED:
            raise ValueError(f"the last seed would pass {MAX_SEED}: lower seed or repeats")
        return self
