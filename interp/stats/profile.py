"""A model's score at each phase, and whether the phases differ."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from interp.stats.period import detect_period
from interp.stats.resampling import (
    ALPHA,
    DRAWS,
    Array,
    bootstrap_means,
    bootstrap_sums,
    interval,
    p_value,
    shuffled_sums,
)


@dataclass(frozen=True)
class Profile:
    """One score by phase.

    Attributes:
        ci: [phase, 2], 95%. Wilson for a proportion, bootstrap otherwise.
        gap: Best phase minus worst. It is positive even for a flat model, so see ``null_gap``.
        null_gap: The gap that chance alone stays under 95% of the time.
        gap_bound: The largest true gap that the rows cannot rule out, at 95%.
        p_value: How often shuffling each example's phases gives a gap as large.
    """

    n: np.ndarray
    value: Array
    ci: Array
    gap_ci: Array
    null_gap: float
    gap_bound: float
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
    """The profile of a table [example, phase]; of 0s and 1s if ``proportion``. NaN is unknown."""
    known = np.isfinite(table)
    return _profile(_paired(np.where(known, table, 0), known.astype(np.float64)), proportion)


def counted_profile(hits: Array, totals: Array) -> Profile:
    """The profile of counts [example, phase], in which an example may lack some phases.

    Examples that are seen at one phase only pair with nothing, so they are pooled.
    """
    single = (totals > 0).sum(axis=1) == 1
    hits_alone, totals_alone = hits[single].sum(axis=0), totals[single].sum(axis=0)
    parts = [_paired(hits[~single], totals[~single])] if not single.all() else []
    parts += [_unpaired(hits_alone, totals_alone)] if single.any() else []
    return _profile(
        _Sums(*(reduce(np.add, each) for each in zip(*parts, strict=True))), proportion=True
    )


class _Sums(NamedTuple):
    """By phase: as observed, in each bootstrap draw, and in each draw of the null."""

    total: Array
    n: Array
    drawn_total: Array
    drawn_n: Array
    null_total: Array


def _paired(sums: Array, counts: Array) -> _Sums:
    drawn = bootstrap_sums(np.stack([sums, counts], axis=1))
    null = shuffled_sums(sums / counts.clip(min=1), counts)
    return _Sums(sums.sum(axis=0), counts.sum(axis=0), drawn[:, 0], drawn[:, 1], null)


def _unpaired(hits: Array, totals: Array) -> _Sums:
    rng, n = np.random.default_rng(0), totals.astype(np.int64)
    drawn = rng.binomial(n, hits / totals.clip(min=1), (DRAWS, len(n)))
    null = rng.multivariate_hypergeometric(n, round(hits.sum()), DRAWS)
    return _Sums(hits, totals, drawn.astype(np.float64), totals, null.astype(np.float64))


def _profile(sums: _Sums, proportion: bool) -> Profile:
    value, null = sums.total / sums.n, sums.null_total / sums.n
    draws = np.where(sums.drawn_n > 0.5, sums.drawn_total / sums.drawn_n.clip(min=0.5), value)
    null_gaps = np.ptp(null, axis=1)
    return Profile(
        n=sums.n.round().astype(np.int64),
        value=value,
        ci=wilson(sums.total, sums.n) if proportion else interval(draws),
        gap_ci=interval(np.ptp(draws, axis=1)),
        null_gap=float(np.quantile(null_gaps, 1 - ALPHA)),
        gap_bound=_gap_bound(value, draws, sums.n if proportion else None),
        p_value=p_value(float(np.ptp(value)), null_gaps),
        period=detect_period(value, null),
    )


def _gap_bound(value: Array, draws: Array, trials: Array | None) -> float:
    """The true gap is between some two phases, so the largest one-sided bound of a pair covers it.

    A proportion gets some variance from one made-up error. Otherwise 100% at every phase would
    rule out everything; with it, the bound there is about the rule of three.
    """
    covariance = np.cov(draws.T)
    own = covariance.diagonal() + (0 if trials is None else 1.7 / trials**2)
    error = np.sqrt((own[:, None] + own - 2 * covariance).clip(min=0))
    np.fill_diagonal(error, 0)
    bound = float((value[:, None] - value + ndtri(1 - ALPHA) * error).max())
    return bound if trials is None else min(1.0, bound)


def mean_intervals(table: Array, proportion: bool) -> Array:
    """[phase, 2]: the interval of each phase's mean, as in a profile."""
    if proportion:
        return wilson(table.sum(axis=0), np.full(table.shape[1], len(table)))
    return interval(bootstrap_means(table))


def wilson(hits: np.ndarray, totals: np.ndarray) -> Array:
    """[group, 2]: Wilson's 95% interval for each count."""
    hits, totals, z = np.asarray(hits), np.asarray(totals), ndtri(1 - ALPHA / 2)
    half = z * np.sqrt(hits * (totals - hits) / totals + z**2 / 4)
    ends = np.stack([hits + z**2 / 2 - half, hits + z**2 / 2 + half], axis=1)
    return np.asarray((ends / (totals + z**2)[:, None]).round(15).clip(0, 1))
