"""How many examples it takes to detect a gap."""

import math

from scipy.stats import norm, studentized_range

from interp.common.options import takes
from interp.experiments.plan.options import PlanOptions
from interp.stats.resampling import ALPHA


@takes(PlanOptions)
def plan_examples(options: PlanOptions) -> int:
    """Examples per phase with which the gap test finds a true gap of this size.

    It assumes the hardest case: one phase above the rest, one below, and errors that are
    independent between the phases of an example.
    """
    # A mean too near 0 or 1 leaves no room for the gap.
    mean = min(max(options.accuracy, options.gap / 2), 1 - options.gap / 2)
    threshold = studentized_range.ppf(1 - ALPHA, options.modulus, math.inf)
    spreads = threshold + math.sqrt(2) * norm.ppf(options.power)
    # Counts are whole, so a test on them needs about one more hit than the normal law says.
    return math.ceil(mean * (1 - mean) * (spreads / options.gap) ** 2 + 1 / options.gap)
