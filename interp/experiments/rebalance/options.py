"""The options of ``interp.rebalance``."""

from interp.common.limits import MAX_EXAMPLES
from interp.common.options import option
from interp.options.run import RunOptions


class RebalanceOptions(RunOptions):
    unused = ("chat",)

    trial_examples: int = option(
        64, "separate examples per phase, on which the moves are chosen", ge=1, le=MAX_EXAMPLES
    )
