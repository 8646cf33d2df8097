"""Telling a gap or a loss from a limit."""

import numpy as np
from scipy.special import ndtri, stdtrit

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.profile import Profile, paired_profile
from interp.stats.resampling import ALPHA, DRAWS, Array

# The interval is a little wider than the normal law's.
_SPARE = 1.05


def gap_at_worst(table: Array, haystacks: Haystacks = UNSHARED) -> float:
    """The top of the gap's interval if the unknown outcomes of [example, phase] fell so as to widen
    it most. An example with no known outcome is as if it had not been asked."""
    asked = np.flatnonzero(np.isfinite(table).any(axis=1))
    table, haystacks = table[asked], haystacks.among(asked)
    low, high = (np.nan_to_num(table, nan=outcome) for outcome in (0, 1))
    gaps = high.mean(axis=0)[:, None] - low.mean(axis=0)
    np.fill_diagonal(gaps, -np.inf)
    best, worst = np.unravel_index(gaps.argmax(), gaps.shape)
    table[:, best], table[:, worst] = high[:, best], low[:, worst]
    return float(paired_profile(table, True, haystacks=haystacks).gap_ci[1])


def mean_bounds(values: Array, haystacks: Haystacks = UNSHARED, times: Array | float = 1) -> Array:
    """[2, ...]: a 95% interval for the mean of values from -1 to 1, or if there were so many
    ``times`` as many like them.

    For each end, four haystacks are made up: two at that extreme, and two at zero. On hits and
    misses that is Agresti and Coull's interval. It allows for rare haystacks that are lost whole.
    """
    units = haystacks.each if haystacks else np.arange(len(values))
    sums, sizes = np.bincount(units, values), np.bincount(units)
    sums, sizes = sums / sizes.mean(), sizes / sizes.mean()
    count, ends = times * len(sizes) + 4, []
    quantile = stdtrit(times * (haystacks.freedom(len(values)) + 1) + 3, 1 - ALPHA / 2)
    for side in (-1, 1):
        centre = (times * sums.sum() + 2 * side) / count
        squares = sums @ sums - 2 * centre * (sums @ sizes) + centre**2 * (sizes @ sizes)
        squares = times * squares + 2 * (side - centre) ** 2 + 2 * centre**2
        ends.append(centre + side * quantile * np.sqrt(squares) / count)
    low, high = np.minimum(ends[0], values.mean()), np.maximum(ends[1], values.mean())
    return np.clip([low, high], -1, 1)


def examples_to_decide(
    profile: Profile, table: Array, limit: float, most: int, haystacks: Haystacks = UNSHARED
) -> int | None:
    """About how many in all would put the gap's interval on one side of ``limit``, if the true gap
    is as observed, or zero where the interval allows that. ``None`` if ``most`` would not. Further
    examples come in haystacks like these."""
    examples, phases = table.shape
    judged = np.flatnonzero(np.isfinite(table).all(axis=1))
    whole = table[judged]
    spread = 0.5
    if len(whole) > 1:
        residual = whole - whole.mean(axis=0) - whole.mean(axis=1, keepdims=True) + whole.mean()
        spread = np.sqrt((residual**2).sum() / ((len(whole) - 1) * (phases - 1)))
        if spread > 0:
            effects = haystacks.among(judged).design_effect(residual)
            spread *= np.sqrt(np.average(effects, weights=(residual**2).sum(axis=0)))
    ranges = np.ptp(np.random.default_rng(0).normal(size=(DRAWS, phases)), axis=1)
    n = np.arange(examples + 1, most + 1)
    margin = _SPARE * np.quantile(ranges, 1 - ALPHA) * np.hypot(spread / np.sqrt(n), 1 / n)
    if haystacks:
        freedom = (haystacks.freedom(examples) + 1) * n / examples - 1
        margin *= stdtrit(freedom, 1 - ALPHA / 2) / ndtri(1 - ALPHA / 2)
    if profile.gap_ci[0] == 0 and profile.p_value > ALPHA:
        enough = n[ranges.mean() * spread / np.sqrt(n) + margin <= limit]
    else:
        enough = n[margin < abs(profile.gap - limit)]
    return int(enough[0]) if len(enough) else None
