"""How many examples it takes to detect a gap."""

import math

from pydantic import Field

from interp.common.limits import MAX_MODULUS
from interp.common.schema import Schema
from interp.stats.resampling import ALPHA


class Target(Schema):
    gap: float = Field(gt=0, le=1)
    modulus: int = Field(default=8, ge=2, le=MAX_MODULUS)
    accuracy: float = Field(default=0.5, gt=0, lt=1)
    power: float = Field(default=0.8, ge=0.5, lt=1)


def plan_examples(
    gap: float, *, modulus: int = 8, accuracy: float = 0.5, power: float = 0.8
) -> int:
    """Examples per phase with which the gap test finds a true gap of this size.

    It assumes the hardest case: one phase above the rest, one below, and errors that are
    independent between the phases of an example.

    Args:
        gap: Best phase minus worst, as a fraction.
        modulus: The number of phases.
        accuracy: The expected mean. 0.5 needs the most examples.
        power: How often the test should succeed.
    """
    from scipy.stats import norm, studentized_range

    asked = Target.parse({"gap": gap, "modulus": modulus, "accuracy": accuracy, "power": power}, "")
    # A mean too near 0 or 1 leaves no room for the gap.
    mean = min(max(asked.accuracy, asked.gap / 2), 1 - asked.gap / 2)
    threshold = studentized_range.ppf(1 - ALPHA, asked.modulus, math.inf)
    spreads = threshold + math.sqrt(2) * norm.ppf(asked.power)
    # Counts are whole, so a test on them needs about one more hit than the normal law says.
    return math.ceil(mean * (1 - mean) * (spreads / asked.gap) ** 2 + 1 / asked.gap)
