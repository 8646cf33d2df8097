"""Bootstrap and permutation draws. They are seeded, so the same rows give the same figures."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRAWS = 2000
ALPHA = 0.05
# From this many informative examples on, draws come from the normal law that has their exact mean
# and covariance, so that time stays linear in the rows.
NORMAL_FROM = 500
_ELEMENTS = 1 << 22


def bootstrap_means(table: Array) -> Array:
    """[draw, ...]: the mean over examples (axis 0), drawn with replacement."""
    return bootstrap_sums(table) / len(table)


def bootstrap_sums(table: Array) -> Array:
    rng, n = np.random.default_rng(0), len(table)
    flat = table.reshape(n, -1)
    if n >= max(NORMAL_FROM, flat.shape[1]) and np.isfinite(flat).all():
        centred = flat - flat.mean(axis=0)
        # A column that rarely leaves its usual value is far from normal.
        informative = (flat != np.median(flat, axis=0)).sum(axis=0)
        if n * flat.shape[1] > _ELEMENTS // 16 or informative.max() >= NORMAL_FROM:
            sums = normal_draws(flat.sum(axis=0), centred.T @ centred, rng)
            return sums.reshape(DRAWS, *table.shape[1:])
    parts = [rng.multinomial(n, np.full(n, 1 / n), size) @ flat for size in draw_batches(n)]
    return np.concatenate(parts).reshape(DRAWS, *table.shape[1:])


def shuffled_means(table: Array) -> Array:
    """[draw, phase]: the mean over examples after shuffling each example's phases."""
    return shuffled_sums(table, np.ones(table.shape)) / len(table)


def shuffled_sums(table: Array, weights: Array) -> Array:
    """Weighted sums, after shuffling each example's values among its phases of positive weight."""
    rng, seen = np.random.default_rng(0), weights > 0
    table = np.where(seen, table, 0)
    varies = table.max(axis=1, where=seen, initial=-np.inf) > table.min(
        axis=1, where=seen, initial=np.inf
    )
    sums = np.tile((table * weights)[~varies].sum(axis=0), (DRAWS, 1))
    table, weights, seen = table[varies], weights[varies], seen[varies]
    if len(table) >= NORMAL_FROM:
        count = seen.sum(axis=1)
        mean = table.sum(axis=1) / count
        variance = (seen * (table - mean[:, None]) ** 2).sum(axis=1) / (count - 1)
        shared = (weights * (variance / count)[:, None]).T @ weights
        return sums + normal_draws(mean @ weights, np.diag(variance @ weights**2) - shared, rng)
    for pattern in np.unique(seen, axis=0):
        alike = np.ix_((seen == pattern).all(axis=1), pattern)
        values = table[alike]
        shuffled = (
            rng.permuted(np.broadcast_to(values, (size, *values.shape)), axis=2)
            for size in draw_batches(values.size)
        )
        sums[:, pattern] += np.concatenate([(x * weights[alike]).sum(axis=1) for x in shuffled])
    return sums


def normal_draws(mean: Array, covariance: Array, rng: np.random.Generator) -> Array:
    return rng.multivariate_normal(mean, covariance, DRAWS, check_valid="ignore", method="eigh")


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
