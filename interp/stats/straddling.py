"""Facts inside one window against facts that straddle two, paired by example."""

from dataclasses import dataclass

import numpy as np

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import Array, interval

NAMES = ("inside", "straddling", "straddle_cost")


@dataclass(frozen=True)
class Straddling:
    """Over the ``examples`` that were seen both ways, each of which counts alike.

    Attributes:
        value: The mean inside, the mean straddling, and the first less the second.
        ci: [3, 2]; their 95% intervals.
    """

    examples: int
    value: Array
    ci: Array


def straddling(
    table: Array, straddles: Array, proportion: bool, haystacks: Haystacks = UNSHARED
) -> Straddling:
    """From a score and 0 or 1, both [example, phase], in which NaN is unknown."""
    sides = np.stack([straddles == 0, straddles == 1], axis=1) & np.isfinite(table)[:, None]
    paired = sides.any(axis=2).all(axis=1)
    if not paired.any():
        return Straddling(0, np.full(3, np.nan), np.full((3, 2), np.nan))
    means = np.where(sides, table[:, None], 0)[paired].sum(axis=2) / sides[paired].sum(axis=2)
    # One made-up gain and one loss, or examples that happen to agree would seem certain.
    low, high = (0, 1) if proportion else (means.min(), means.max())
    both = np.vstack([means, [low, high], [high, low]])
    each = np.column_stack([both, both[:, 0] - both[:, 1]])
    value, ci = each[:-2].mean(axis=0), interval(haystacks.among(paired).bootstrap_means(each))
    ends = np.minimum(ci[:, 0], value), np.maximum(ci[:, 1], value)
    return Straddling(len(means), value, np.stack(ends, axis=1))
