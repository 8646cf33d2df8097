"""A model's score at each phase, and whether the phases differ."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.period import FEWEST_EXAMPLES, SMALLEST_WAVE, detect_period, unrefuted, waves
from interp.stats.resampling import (
    ALPHA,
    DRAWS,
    Array,
    bootstrap_sums,
    interval,
    p_value,
    shuffled_sums,
)

# A wave in accuracy under this is as good as ruled out.
_SMALLEST_SHARE = 0.02
_TAIL = 0.995

# How a period was checked: with the query's phase varied, which it passed or failed; against a
# smooth trend alone; on phases that came with no positions; or, in an old result, not at all.
PeriodCheck = Literal["confirmed", "refuted", "trend", "phases", "unconfirmed"]


@dataclass(frozen=True)
class Profile:
    """One score by phase.

    Attributes:
        ci: [phase, 2], 95%. Wilson for a proportion, bootstrap otherwise.
        gap: Best phase minus worst. It is positive even for a flat model, so see ``null_gap``.
        gap_ci: Covers the true gap at least 95% of the time, also where that is zero.
        null_gap: The gap that chance alone stays under 95% of the time.
        gap_bound: The largest true gap that the rows cannot rule out, at 95%.
        p_value: How often shuffling each example's phases gives a gap as large.
        period: A lower bound: the true one may be any of ``longer_periods``.
        moved_grid: The phases are those of a moving grid, so no period is looked for.
        period_check: ``None`` if there was no period to check.
    """

    n: np.ndarray
    value: Array
    ci: Array
    gap_ci: Array
    null_gap: float
    gap_bound: float
    p_value: float
    period: int | None
    draws: Array = field(repr=False)
    proportion: bool
    moved_grid: bool = False
    period_check: PeriodCheck | None = None

    @property
    def mean(self) -> float:
        return float(self.value.mean())

    @property
    def gap(self) -> float:
        return float(np.ptp(self.value))

    @property
    def worst(self) -> int:
        return int(self.value.argmin())

    @property
    def worst_ci(self) -> Array:
        """Of the lowest true score, whichever phase has it. Any phase may be the lowest by luck, so
        the upper end holds for all of them at once."""
        lows = (self.value - self.draws) / self.draws.std(axis=0).clip(min=1e-9)
        wider = max(1, np.quantile(lows.max(axis=1), 1 - ALPHA / 2) / ndtri(1 - ALPHA / 2))
        high = (self.value + wider * (self.ci[:, 1] - self.value)).min()
        return np.array([self.ci[:, 0].min(), min(1, high) if self.proportion else high])

    @property
    def longer_periods(self) -> list[int]:
        """The multiples of the period, up to the modulus, whose own wave may be worth reporting."""
        modulus, period = len(self.value), self.period
        if period is None:
            return []

        def beyond(x: Array, longer: int) -> Array:
            folded = x.reshape(*x.shape[:-1], -1, longer // period, period).mean(axis=-3)
            return (folded - folded.mean(axis=-2, keepdims=True)).reshape(*x.shape[:-1], -1)

        def bound(longer: int) -> float:
            errors = np.ptp(beyond(self.draws - self.value, longer), axis=1)
            return float(np.ptp(beyond(self.value, longer)) + np.quantile(errors, 1 - ALPHA))

        smallest = _SMALLEST_SHARE if self.proportion else SMALLEST_WAVE
        multiples = range(2 * period, modulus + 1, period)
        return [m for m in multiples if modulus % m == 0 and bound(m) >= smallest]


def paired_profile(
    table: Array, proportion: bool, positions: Array | None = None, haystacks: Haystacks = UNSHARED
) -> Profile:
    """The profile of a table [example, phase]; of 0s and 1s if ``proportion``. NaN is unknown.

    With each cell's position, a trend or a wave in position is not taken for a period.
    """
    known = np.isfinite(table)
    cells = np.where(known, table, 0), known.astype(np.float64)
    profile = _profile(_paired(*cells), cells, haystacks, proportion)
    if profile.period is None or positions is None:
        return profile
    from interp.stats.position import net_of_position  # Only now, since scipy.sparse loads slowly.

    smallest = 0 if proportion else SMALLEST_WAVE
    period = net_of_position(profile.period, table, positions, smallest, haystacks)
    return replace(profile, period=period)


def counted_profile(
    hits: Array, totals: Array, proportion: bool = True, haystacks: Haystacks = UNSHARED
) -> Profile:
    """The profile of counts [example, phase], in which an example may lack some phases.

    Examples that are seen at one phase only pair with nothing, so they are pooled. Unless it is a
    ``proportion``, ``hits`` are sums of scores in any unit.
    """
    single = (totals > 0).sum(axis=1) == 1
    parts = [_paired(hits[~single], totals[~single])] if not single.all() else []
    parts += [_unpaired(hits[single], totals[single], proportion)] if single.any() else []
    sums = _Sums(*(reduce(np.add, each) for each in zip(*parts, strict=True)))
    profile = _profile(sums, (hits, totals), haystacks, proportion, smallest_wave=0)
    if (sums.independent >= sums.n).all() or not proportion:
        return profile
    # Repeats of a prompt are not independent, so Wilson's interval may be too narrow.
    both = np.stack(
        [profile.ci, interval(profile.draws.clip(0, 1) if haystacks else profile.draws)]
    )
    return replace(profile, ci=np.stack([both[..., 0].min(0), both[..., 1].max(0)], axis=1))


class _Sums(NamedTuple):
    """By phase: as observed, in each bootstrap draw, and in each draw of the null; and how
    many of the outcomes are of separate examples."""

    total: Array
    n: Array
    drawn_total: Array
    drawn_n: Array
    null_total: Array
    independent: Array


def _paired(sums: Array, counts: Array) -> _Sums:
    drawn = bootstrap_sums(np.stack([sums, counts], axis=1))
    null = shuffled_sums(sums / counts.clip(min=1), counts)
    return _Sums(
        sums.sum(axis=0),
        counts.sum(axis=0),
        drawn[:, 0],
        drawn[:, 1],
        null,
        (counts > 0).sum(axis=0),
    )


def _unpaired(hits: Array, totals: Array, proportion: bool) -> _Sums:
    """One row for a phase holds separate prompts. Of several rows, each is one prompt's repeats."""
    rng, rows = np.random.default_rng(0), (totals > 0).sum(axis=0)
    total, n = hits.sum(axis=0), totals.sum(axis=0)
    if rows.max() > 1 or not proportion:
        own, common = total / n.clip(min=1), total.sum() / n.sum()
        spread = np.sqrt(((hits - own * totals) ** 2).sum(axis=0))
        null_spread = np.sqrt(((hits - common * totals) ** 2).sum() * n / n.sum())
        noise = rng.normal(size=(2, DRAWS, len(n)))
        return _Sums(
            total, n, total + spread * noise[0], n, common * n + null_spread * noise[1], rows
        )
    drawn = rng.binomial(n.astype(np.int64), total / n.clip(min=1), (DRAWS, len(n)))
    null = rng.multivariate_hypergeometric(n.astype(np.int64), round(total.sum()), DRAWS)
    return _Sums(total, n, drawn.astype(np.float64), n, null.astype(np.float64), n)


def _profile(
    sums: _Sums,
    cells: tuple[Array, Array],
    haystacks: Haystacks,
    proportion: bool,
    smallest_wave: float = SMALLEST_WAVE,
) -> Profile:
    """``cells`` are the totals and counts [example, phase] behind the sums."""
    value, null = sums.total / sums.n, sums.null_total / sums.n
    draws = np.where(sums.drawn_n > 0.5, sums.drawn_total / sums.drawn_n.clip(min=0.5), value)
    errors, nulls, null_waves = draws - value, [null], [null]
    if haystacks:
        # A finding must stand among haystacks too. Few of them may agree by luck, so the
        # examples' own test stays.
        parts = (cells[0] - value * cells[1]) / sums.n
        draws, errors = value + haystacks.errors(parts), haystacks.contrast_errors(parts)
        nulls.append(errors)
        null_waves.append(np.sum([haystacks.errors(x, pooled=True) for x in waves(parts)], axis=0))
    null_gaps, period = np.ptp(nulls, axis=2), None
    if sums.n.min() >= FEWEST_EXAMPLES:
        smallest = 0 if proportion else smallest_wave
        if period := detect_period(value, null_waves, smallest):
            period = unrefuted(period, value, [null, errors], smallest)
    return Profile(
        n=sums.n.round().astype(np.int64),
        value=value,
        ci=share_intervals(*cells, haystacks) if proportion else interval(draws),
        gap_ci=_gap_interval(value, errors, sums, proportion),
        null_gap=float(np.quantile(null_gaps, 1 - ALPHA, axis=1).max()),
        gap_bound=_gap_bound(value, draws, sums.n if proportion else None),
        p_value=max(p_value(float(np.ptp(value)), x) for x in null_gaps),
        period=period,
        draws=draws,
        proportion=proportion,
    )


def _gap_interval(value: Array, errors: Array, sums: _Sums, proportion: bool) -> Array:
    """The gap errs by at most the range of the phases' errors, whatever the true profile is."""
    fewest = sums.independent.min()
    if fewest < 2:
        return np.array([0, 1 if proportion else np.inf])
    # A bootstrap of few examples is too narrow, and of equal outcomes has no width at all.
    errors = errors * math.sqrt(fewest / (fewest - 1)) * stdtrit(fewest - 1, _TAIL) / ndtri(_TAIL)
    if proportion:
        errors = errors + np.random.default_rng(1).normal(size=errors.shape) / sums.n
    margin = np.quantile(np.ptp(errors, axis=1), 1 - ALPHA)
    return np.clip(np.ptp(value) + np.array([-margin, margin]), 0, 1 if proportion else None)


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


def mean_intervals(table: Array, proportion: bool, haystacks: Haystacks = UNSHARED) -> Array:
    """[phase, 2]: the interval of each phase's mean, as in a profile."""
    if proportion:
        return share_intervals(table, np.ones(table.shape), haystacks)
    return interval(haystacks.bootstrap_means(table))


def share_intervals(hits: Array, totals: Array, haystacks: Haystacks) -> Array:
    """[group, 2]: from counts [example, group], Wilson's interval for as many independent examples
    as they are worth (Korn and Graubard's number)."""
    hit, total = hits.sum(axis=0), totals.sum(axis=0).clip(min=1)
    widening = haystacks.widening(hits - hit / total * totals)
    return wilson(hit / widening, total / widening)


def wilson(hits: np.ndarray, totals: np.ndarray) -> Array:
    """[group, 2]: Wilson's 95% interval for each count."""
    hits, totals, z = np.asarray(hits), np.asarray(totals), ndtri(1 - ALPHA / 2)
    half = z * np.sqrt(hits * (totals - hits) / totals + z**2 / 4)
    ends = np.stack([hits + z**2 / 2 - half, hits + z**2 / 2 + half], axis=1)
    return np.asarray((ends / (totals + z**2)[:, None]).round(15).clip(0, 1))
