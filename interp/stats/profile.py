"""A model's score at each phase, and whether the phases differ."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from interp.stats.period import detect_period
from interp.stats.resampling import (
    ALPHA,
    Array,
    bootstrap_means,
    interval,
    p_value,
    shuffled_means,
)


@dataclass(frozen=True)
class Profile:
    """One score by phase.

    Attributes:
        ci: [phase, 2], 95%. Wilson for a proportion, bootstrap otherwise.
        gap: Best phase minus worst. It is positive even for a flat model, so see ``null_gap``.
        null_gap: The gap that chance alone stays under 95% of the time.
        p_value: How often shuffling each example's phases gives a gap as large.
    """

    n: Array
    value: Array
    ci: Array
    gap_ci: Array
    null_gap: float
    p_value: float
    period: int | None

    @property
    def mean(self) -> float:
        return float(self.value.mean())

    @property
    def gap(self) -> float:
        return float(np.ptp(self.value))

    @property
    def worst(self) -> int:
        return int(self.value.argmin())


def paired_profile(table: Array, proportion: bool) -> Profile:
    """The profile of a table [example, phase]; of 0s and 1s if ``proportion``."""
    value, n = table.mean(axis=0), np.full(table.shape[1], len(table))
    draws, null = bootstrap_means(table), shuffled_means(table)
    null_gaps = np.ptp(null, axis=1)
    return Profile(
        n=n,
        value=value,
        ci=mean_intervals(table, proportion),
        gap_ci=interval(np.ptp(draws, axis=1)),
        null_gap=float(np.quantile(null_gaps, 1 - ALPHA)),
        p_value=p_value(float(np.ptp(value)), null_gaps),
        period=detect_period(value, null),
    )


def mean_intervals(table: Array, proportion: bool) -> Array:
    """[phase, 2]: the interval of each phase's mean, as in a profile."""
    if proportion:
        return wilson(table.sum(axis=0), np.full(table.shape[1], len(table)))
    return interval(bootstrap_means(table))


def wilson(hits: np.ndarray, totals: np.ndarray) -> Array:
    """[group, 2]: Wilson's 95% interval for each count."""
    tests = (binomtest(round(k), round(n)) for k, n in zip(hits, totals, strict=True))
    return np.array([test.proportion_ci(1 - ALPHA, method="wilson") for test in tests])
