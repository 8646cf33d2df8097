"""Allowing for examples that are asked of one haystack, and so are not independent.

A sum over examples errs by what its haystacks' sums vary. Few haystacks tell that only roughly, so
errors follow Student's law. Where no haystack is shared, examples are resampled as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from interp.stats import resampling
from interp.stats.resampling import ALPHA, DRAWS, Array, draw_batches, normal_draws

# With fewer, their spread says too little, and figures describe those haystacks only.
FEWEST_HAYSTACKS = 8


@dataclass(frozen=True, eq=False)
class Haystacks:
    """The independent units behind tables [example, ...]. It is false if those are the examples.

    Attributes:
        each: Each example's haystack, from 0 up. A table's further rows, which are made up, each
            stand alone.
    """

    each: np.ndarray

    @classmethod
    def of(cls, names: Sequence[int] | np.ndarray, fewest: int = FEWEST_HAYSTACKS) -> "Haystacks":
        distinct, each = np.unique(np.asarray(names, np.int64), return_inverse=True)
        return cls(each if fewest <= len(distinct) < len(each) else each[:0])

    def __len__(self) -> int:
        return int(self.each.max(initial=-1)) + 1

    def among(self, examples: np.ndarray) -> "Haystacks":
        """Those of some of the examples."""
        return Haystacks.of(self.each[examples], fewest=2) if self else self

    def units(self, rows: int) -> np.ndarray:
        """The unit of each of a table's rows."""
        return np.concatenate([self.each, len(self) + np.arange(rows - len(self.each))])

    def freedom(self, rows: int) -> float:
        """The degrees of freedom. Haystacks of unequal sizes count as fewer (Kish's number)."""
        if not self:
            return rows - 1
        return float(max(1, len(self.each) ** 2 / (np.bincount(self.each) ** 2).sum() - 1))

    def design_effect(self, table: Array) -> Array:
        """[...]: the variance of each sum, over that of independent examples. It is at least 1."""
        if not self:
            return np.ones(table.shape[1:])
        alone = len(table) * table.var(axis=0, ddof=1)
        together = (self._deviations(table) ** 2).sum(axis=0).reshape(alone.shape)
        return np.asarray(np.maximum(1, together / np.where(alone > 1e-20, alone, np.inf)))

    def widening(self, table: Array) -> Array:
        """[...]: how many examples do for a 95% interval what one independent example would."""
        tail = 1 - ALPHA / 2
        student = stdtrit(self.freedom(len(table)), tail) / ndtri(tail) if self else 1
        return np.asarray(self.design_effect(table) * student**2)

    def p_values(self, table: Array) -> Array:
        """[...]: two-sided, of the null that each mean is zero. Unlike a test of the haystacks'
        signs, it can be small enough for many tests. It is 0 if examples are the units."""
        if not self:
            return np.zeros(table.shape[1:])
        variance = len(table) * table.var(axis=0, ddof=1) * self.design_effect(table)
        t = np.abs(table.sum(axis=0)) / np.sqrt(variance.clip(min=1e-20))
        return np.asarray(2 * stdtr(self.freedom(len(table)), -t))

    def errors(self, table: Array, pooled: bool = False) -> Array:
        """[draw, ...]: errors of the sum over examples.

        A statistic of all columns together is ``pooled``. Each direction in which they vary then
        adds degrees of freedom, as in Greenhouse and Geisser's test.
        """
        rng, deviations = np.random.default_rng(0), self._deviations(table)
        count, columns = deviations.shape
        if count > columns and np.isfinite(deviations).all():
            draws = normal_draws(np.zeros(columns), deviations.T @ deviations, rng)
        else:
            draws = np.vstack(
                [rng.normal(size=(x, count)) @ deviations for x in draw_batches(count)]
            )
        freedom = self.freedom(len(table))
        if pooled and (largest := np.abs(deviations).max(initial=0)) > 0:
            variances = np.linalg.svd(deviations / largest, compute_uv=False) ** 2
            freedom *= variances.sum() ** 2 / (variances**2).sum()
        draws /= np.sqrt(rng.chisquare(freedom, (DRAWS, 1)) / freedom)
        return draws.reshape(DRAWS, *table.shape[1:])

    def contrast_errors(self, table: Array) -> Array:
        """[draw, phase]: errors of the sums of [example, phase], less their mean over phases."""
        return self.errors(table - table.mean(axis=1, keepdims=True), pooled=True)

    def bootstrap_sums(self, table: Array) -> Array:
        """[draw, ...]: the sum over examples, as it might come out on other units."""
        if not self:
            return resampling.bootstrap_sums(table)
        least, most = len(table) * table.min(axis=0), len(table) * table.max(axis=0)
        return np.asarray(np.clip(table.sum(axis=0) + self.errors(table), least, most))

    def bootstrap_means(self, table: Array) -> Array:
        return self.bootstrap_sums(table) / len(table)

    def _deviations(self, table: Array) -> Array:
        """[unit, column], whose squares add up to the jackknife's variance of each sum."""
        units, flat = self.units(len(table)), table.reshape(len(table), -1)
        shares = np.bincount(units)[:, None] / len(table)
        sums = np.zeros((len(shares), flat.shape[1]))
        np.add.at(sums, units, flat - flat.mean(axis=0))
        return np.asarray(sums * np.sqrt(1 - (shares**2).sum()) / (1 - shares))


UNSHARED = Haystacks.of(())
