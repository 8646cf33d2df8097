"""Paired changes by phase under many interventions, corrected for the number of tests."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtr

from interp.stats.resampling import ALPHA, Array, bootstrap_means, interval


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


def paired_effects(differences: Array, proportion: bool) -> Effects:
    """The effects in a table of differences [example, intervention, phase]."""
    change = differences.mean(axis=0)
    sample = differences
    if proportion:
        # One made-up gain and one loss (Bonett and Price's adjustment). Without them, a cell
        # in which no answer changed would claim an interval of width zero.
        flips = np.ones((1, *change.shape))
        sample = np.concatenate([differences, flips, -flips])
    low, high = np.moveaxis(interval(bootstrap_means(sample)), -1, 0)
    test = _sign_test if proportion else _t_test
    with_mean = np.concatenate([differences, differences.mean(axis=2, keepdims=True)], axis=2)
    adjusted = holm(test(with_mean))
    change_ci = np.stack([np.minimum(low, change), np.maximum(high, change)], axis=-1)
    return Effects(change, change_ci, adjusted[:, :-1], adjusted[:, -1])


def holm(p_values: Array) -> Array:
    """Adjusted so that the chance of any false finding among them stays under the threshold."""
    flat = p_values.ravel()
    order = flat.argsort()
    adjusted = np.empty_like(flat)
    adjusted[order] = np.maximum.accumulate(flat[order] * np.arange(len(flat), 0, -1))
    return adjusted.clip(max=1).reshape(p_values.shape)


def _sign_test(differences: Array) -> Array:
    """Exact and two-sided; on paired hits and misses this is McNemar's test."""
    gains, losses = (differences > 0).sum(axis=0), (differences < 0).sum(axis=0)
    return np.minimum(1.0, 2 * bdtr(np.minimum(gains, losses), gains + losses, 0.5))


def _t_test(differences: Array) -> Array:
    n = len(differences)
    if n < 2:
        return np.ones(differences.shape[1:])
    error = differences.std(axis=0, ddof=1) / n**0.5
    # The floor keeps float rounding from counting as an effect.
    return 2 * stdtr(n - 1, -np.abs(differences.mean(axis=0)) / np.maximum(error, 1e-4))
