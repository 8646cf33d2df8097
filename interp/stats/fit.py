"""How well one set of numbers predicts another."""

import numpy as np

from interp.stats.resampling import Array


def correlation(predicted: Array, observed: Array) -> float | None:
    """Pearson's r over all cells; ``None`` with fewer than three, or if either side is constant."""
    predicted, observed = predicted.ravel(), observed.ravel()
    if len(predicted) < 3 or min(np.ptp(predicted), np.ptp(observed)) < 1e-12:
        return None
    return float(np.corrcoef(predicted, observed)[0, 1])
