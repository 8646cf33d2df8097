"""Bootstrap and permutation draws. They are seeded, so the same rows give the same figures."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRAWS = 2000
ALPHA = 0.05
_ELEMENTS = 1 << 22


def bootstrap_means(table: Array) -> Array:
    """[draw, ...]: the mean over examples (axis 0), drawn with replacement."""
    rng, n = np.random.default_rng(0), len(table)
    flat = table.reshape(n, -1)
    means = [rng.multinomial(n, np.full(n, 1 / n), size) @ flat / n for size in draw_batches(n)]
    return np.concatenate(means).reshape(DRAWS, *table.shape[1:])


def shuffled_means(table: Array) -> Array:
    """[draw, phase]: the mean over examples after shuffling each example's phases."""
    rng = np.random.default_rng(0)
    varies = np.ptp(table, axis=1) > 0
    moving, still = table[varies], table[~varies].sum(axis=0)
    sums = [
        rng.permuted(np.broadcast_to(moving, (size, *moving.shape)), axis=2).sum(axis=1)
        for size in draw_batches(moving.size)
    ]
    return (np.concatenate(sums) + still) / len(table)


def interval(draws: Array) -> Array:
    """[..., 2]: the central 95% of the draws (axis 0)."""
    return np.moveaxis(np.quantile(draws, [ALPHA / 2, 1 - ALPHA / 2], axis=0), 0, -1)


def p_value(observed: float, null: Array) -> float:
    """The share of draws at least as large, counting the observation itself and near ties."""
    return float((1 + np.sum(null >= observed - abs(observed) * 1e-9 - 1e-15)) / (1 + len(null)))


def draw_batches(elements: int) -> list[int]:
    """How many draws of this size to make at a time."""
    size = max(1, _ELEMENTS // max(1, elements))
    return [min(size, DRAWS - done) for done in range(0, DRAWS, size)]
