"""Outcomes with a known truth."""

import numpy as np
from scipy import stats


def simulate(accuracy, examples, seed=0, spread=1.0):
    """Hits [example, phase] with these accuracies; some examples are harder at every phase."""
    rng = np.random.default_rng(seed)
    latent = spread * rng.normal(size=(examples, 1)) + rng.normal(size=(examples, len(accuracy)))
    return (latent < stats.norm.ppf(accuracy) * np.hypot(1, spread)).astype(float)
