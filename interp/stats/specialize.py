"""Whether a knockout breaks answers at some phases more than at others.

Only answers that were right can break, so everything is a rate among those. A head that matters
equally wherever the model succeeds then gets a low index, however uneven the model's profile is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from interp.stats.effects import holm
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import ALPHA, DRAWS, Array, draw_batches, p_value

# A phase counts if the clean model is right there this often, and at least this many times.
_LEAST_SHARE = 0.2
_LEAST_COUNT = 3


@dataclass(frozen=True)
class Verdict:
    """One head.

    Attributes:
        rate: [phase]; the share of right answers that break. NaN at a phase that does not count.
        index: 1 if all breaks fall at one phase, and 0 if all phases have the same rate.
        null_index: The index that chance alone stays under 95% of the time.
        phases: Those picked on the even examples, or haystacks; empty if the head was not picked.
        held_out_p: On the odd ones, for a higher rate at those phases. Holm-adjusted.
    """

    rate: Array
    index: float
    null_index: float
    p_value: float
    phases: tuple[int, ...]
    held_out_p: float | None

    @property
    def confirmed(self) -> bool:
        return self.held_out_p is not None and self.held_out_p <= ALPHA


def judge_heads(
    solved: np.ndarray, broken: list[np.ndarray], haystacks: Haystacks = UNSHARED
) -> list[Verdict]:
    """``solved`` and each of ``broken`` are [example, phase] booleans."""
    odd = haystacks.units(len(solved)) % 2 == 1
    counts = np.minimum(solved[~odd].sum(axis=0), solved[odd].sum(axis=0))
    counted = (solved.mean(axis=0) >= _LEAST_SHARE) & (counts >= _LEAST_COUNT)
    solved = solved & counted
    overall, picks, tests = [], [], {}
    for head, breaks in enumerate(table & solved for table in broken):
        rate, nulls = _rates(solved, breaks, counted, haystacks)
        overall.append((rate, float(_index(rate)), _index(nulls.clip(min=0))))
        # A pick claims nothing, so the examples' own test will do.
        rate, (null,) = _rates(solved[~odd], breaks[~odd], counted, UNSHARED)
        picked = np.zeros_like(counted)
        if p_value(float(_index(rate)), _index(null)) <= ALPHA:
            picked = rate >= np.nanmax(rate) / 2
            rest = counted & ~picked
            weights = picked / picked.sum() - rest / max(1, rest.sum())
            rate, (null,) = map(np.nan_to_num, _rates(solved[odd], breaks[odd], counted, UNSHARED))
            tests[head] = p_value(float(rate @ weights), null @ weights) if rest.any() else 1.0
            if held_out := haystacks.among(odd):
                errors = held_out.errors(_parts(solved[odd], breaks[odd]) @ weights)
                tests[head] = max(tests[head], p_value(float(rate @ weights), errors))
        picks.append(tuple(np.flatnonzero(picked).tolist()))
    adjusted = dict(zip(tests, holm(np.array([*tests.values()])).tolist(), strict=True))
    return [
        Verdict(
            rate=rate,
            index=index,
            null_index=float(np.quantile(nulls, 1 - ALPHA, axis=1).max()),
            p_value=max(p_value(index, null) for null in nulls),
            phases=picks[head],
            held_out_p=adjusted.get(head),
        )
        for head, (rate, index, nulls) in enumerate(overall)
    ]


def _rates(
    solved: np.ndarray, broken: np.ndarray, counted: np.ndarray, haystacks: Haystacks
) -> tuple[Array, Array]:
    """The break rates, and [null, draw, phase]: after shuffling each example's breaks over its
    hits, and as haystacks would vary about one rate."""
    rng, totals = np.random.default_rng(0), np.where(counted, solved.sum(axis=0), np.nan)
    count = broken.sum(axis=1, keepdims=True)
    moving = ((count > 0) & (count < solved.sum(axis=1, keepdims=True)))[:, 0]
    null = np.zeros((DRAWS, solved.shape[1]))
    if moving.any():
        misses = ~solved[moving]
        keys = (rng.random((size, *misses.shape)) + misses for size in draw_batches(misses.size))
        null = np.concatenate([(k.argsort().argsort() < count[moving]).sum(axis=1) for k in keys])
    nulls = [(null + broken[~moving].sum(axis=0)) / totals]
    if haystacks and counted.any():
        even = np.full(null.shape, np.nan)
        errors = haystacks.contrast_errors(_parts(solved, broken)[:, counted])
        even[:, counted] = broken.sum() / solved.sum() + errors
        nulls.append(even)
    return broken.sum(axis=0) / totals, np.stack(nulls)


def _parts(solved: np.ndarray, broken: np.ndarray) -> Array:
    """[example, phase]: each example's part in the error of the break rates."""
    totals = solved.sum(axis=0).clip(min=1)
    return np.asarray((broken - solved * broken.sum(axis=0) / totals) / totals)


def _index(rates: Array) -> Array:
    """One less the entropy of the rates over phases (the last axis), as a share of its most."""
    phases, total = np.isfinite(rates).sum(axis=-1), np.nansum(rates, axis=-1)
    shares = np.nan_to_num(rates) / np.maximum(total, 1e-300)[..., None]
    index = 1 - entr(shares).sum(axis=-1) / np.log(np.maximum(phases, 2))
    return np.where((total > 0) & (phases > 1), index.clip(min=0), 0.0)
