"""The options of ``interp.theory``."""

from interp.options.idealised import Setting
from interp.options.run import JobOptions


class TheoryOptions(Setting, JobOptions):
    rest = "setting"

    ray_gpus: float | None = 0
