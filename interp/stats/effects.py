"""Paired changes by phase under many interventions, corrected for the number of tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import ALPHA, Array, interval, p_value, shuffled_means

_ROUNDING = 1e-4


@dataclass(frozen=True)
class Effects:
    """Each array has a row for each intervention.

    Attributes:
        change: [intervention, phase]; ``mean_change`` is its mean over phases.
        change_ci: [intervention, phase, 2]; 95% for each cell by itself.
        p_value: [intervention, phase], and ``mean_p_value``: Holm-adjusted, all as one family.
    """

    change: Array
    change_ci: Array
    p_value: Array
    mean_p_value: Array

    @property
    def mean_change(self) -> Array:
        return self.change.mean(axis=1)

    @property
    def tests(self) -> int:
        return self.p_value.size + self.mean_p_value.size

    @property
    def significant(self) -> np.ndarray:
        return self.p_value <= ALPHA

    @property
    def detected(self) -> np.ndarray:
        """Whether an intervention changes some phase, or the mean over phases."""
        return self.significant.any(axis=1) | (self.mean_p_value <= ALPHA)


def paired_effects(
    differences: Array, proportion: bool, haystacks: Haystacks = UNSHARED
) -> Effects:
    """The effects in a table of differences [example, intervention, phase]."""
    change = differences.mean(axis=0)
    # One made-up gain and one loss (Bonett and Price's adjustment), for a continuous score as large
    # as any seen. Without them, a cell that has missed its rare large changes would seem certain.
    size = np.ones(len(change)) if proportion else np.abs(differences).max(axis=(0, 2))
    flips = np.broadcast_to(size[:, None], (1, *change.shape))
    low, high = np.moveaxis(
        interval(haystacks.bootstrap_means(np.concatenate([differences, flips, -flips]))), -1, 0
    )
    signs = np.sign(differences) * (np.abs(differences) > _ROUNDING)
    # Over all phases, an example gains if more of its phases gain than lose.
    signs = np.concatenate([signs, np.sign(signs.sum(axis=2, keepdims=True))], axis=2)
    means = np.concatenate([change, change.mean(axis=1, keepdims=True)], axis=1)
    # A test is reported with the mean change, so the two must point the same way.
    agree = proportion | (signs.sum(axis=0) * means > 0)
    tested = np.maximum(_sign_test(signs), haystacks.p_values(signs))
    adjusted = holm(np.where(agree, tested, 1.0))
    change_ci = np.stack([np.minimum(low, change), np.maximum(high, change)], axis=-1)
    return Effects(change, change_ci, adjusted[:, :-1], adjusted[:, -1])


def unevenness_p(differences: Array, haystacks: Haystacks) -> float:
    """Of the null that differences [example, phase] have one mean at every phase."""
    nulls = [shuffled_means(differences)]
    if haystacks:
        nulls.append(haystacks.contrast_errors(differences / len(differences)))
    return max(p_value(float(differences.mean(axis=0).var()), x.var(axis=1)) for x in nulls)


def holm(p_values: Array) -> Array:
    """Adjusted so that the chance of any false finding among them stays under the threshold."""
    flat = p_values.ravel()
    order = flat.argsort()
    adjusted = np.empty_like(flat)
    adjusted[order] = np.maximum.accumulate(flat[order] * np.arange(len(flat), 0, -1))
    return adjusted.clip(max=1).reshape(p_values.shape)


def _sign_test(signs: Array) -> Array:
    """Exact and two-sided, of the null that an example is as likely to gain as to lose. On hits
    and misses this is McNemar's test. It holds however skewed the sizes are, as a t-test does not.
    """
    gains, losses = (signs > 0).sum(axis=0), (signs < 0).sum(axis=0)
    return np.minimum(1.0, 2 * bdtr(np.minimum(gains, losses), gains + losses, 0.5))
