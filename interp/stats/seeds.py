"""A design's figures over its training seeds."""

import numpy as np
from scipy.special import stdtrit

from interp.stats.resampling import ALPHA, Array


def over_seeds(values: Array) -> tuple[float, Array]:
    """The mean of one figure for each seed, and Student's 95% interval."""
    count, mean = len(values), float(values.mean())
    margin = stdtrit(count - 1, 1 - ALPHA / 2) * values.std(ddof=1) / np.sqrt(count)
    return mean, np.array([mean - margin, mean + margin])
