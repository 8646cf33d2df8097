"""How many examples it takes to detect a gap."""

import math

from scipy.stats import norm, studentized_range, t

from interp.common.options import takes
from interp.experiments.plan.options import PlanOptions
from interp.stats.haystacks import FEWEST_HAYSTACKS
from interp.stats.resampling import ALPHA


@takes(PlanOptions)
def plan_examples(options: PlanOptions) -> int:
    """Examples per phase with which the gap test finds a true gap of this size.

    It assumes the hardest case: one phase above the rest, one below, and errors that are
    independent between the phases of an example. With ``questions``, it gives whole haystacks, and
    enough of them to speak of others.
    """
    # A mean too near 0 or 1 leaves no room for the gap.
    mean = min(max(options.accuracy, options.gap / 2), 1 - options.gap / 2)
    threshold = studentized_range.ppf(1 - ALPHA, options.modulus, math.inf)
    variance = mean * (1 - mean) * options.design_effect

    def needed(freedom: float) -> int:
        student = t.ppf(1 - ALPHA / 2, freedom) / norm.ppf(1 - ALPHA / 2)
        spreads = student * threshold + math.sqrt(2) * t.ppf(options.power, freedom)
        # Counts are whole, so a test on them needs about one more hit than the normal law says.
        return math.ceil(variance * (spreads / options.gap) ** 2 + 1 / options.gap)

    if options.questions == 1:
        return needed(math.inf)
    haystacks = max(FEWEST_HAYSTACKS, needed(math.inf) // options.questions)
    while haystacks * options.questions < needed(haystacks - 1):
        haystacks += 1
    return haystacks * options.questions
