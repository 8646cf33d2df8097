"""The options of ``interp.measure``."""

from interp.common.limits import MAX_MODULUS
from interp.common.options import option
from interp.options.shared import Judged, RunOptions


class MeasureOptions(RunOptions):
    servers = True

    average: int = option(
        1,
        "average the answer's probabilities over this many copies of each prompt, each shifted by "
        "one more token and costing a pass",
        ge=1,
        le=MAX_MODULUS,
    )

    @property
    def judged(self) -> Judged:
        return super().judged if self.average == 1 else "first token"

    @property
    def can_move_grid(self) -> bool:
        return self.average == 1

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | ({} if self.is_suite else {"seed": "on a file's items"})
