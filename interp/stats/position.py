"""Telling a period from an effect of position that is not one of phase."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.period import RESOLUTION, shared_period
from interp.stats.resampling import ALPHA, Array, normal_draws, p_value

_FREQUENCIES = np.arange(1, 257) / 512
_CUBIC = 3

# Each has a row for each observation.
Terms = Sequence[Array | sparse.csr_array]


@dataclass(frozen=True)
class Observations:
    """Scores, of which each stands for ``count`` prompts at one position.

    Attributes:
        example: A number from 0 up; or -1 where the prompts have nothing to do with one another.
    """

    score: Array
    count: Array
    position: np.ndarray
    example: np.ndarray
    modulus: int
    haystacks: Haystacks = UNSHARED

    @classmethod
    def of_table(
        cls, table: Array, positions: Array, haystacks: Haystacks = UNSHARED
    ) -> "Observations":
        """Both are [example, phase]. A score of NaN is unknown."""
        example, phase = np.nonzero(np.isfinite(table))
        position = positions[example, phase].astype(np.int64)
        score, count = table[example, phase], np.ones(len(phase))
        return cls(score, count, position, example, table.shape[1], haystacks)

    @cached_property
    def shift(self) -> Array:
        """How far each stands from the first position of its group, on a scale from -1 to 1."""
        first = np.full(self._group.max() + 1, self.position.max())
        np.minimum.at(first, self._group, self.position)
        moved = self.position - first[self._group]
        return np.asarray(2 * moved / max(1, moved.max()) - 1)

    def by_phase(self, period: int, height: Array | float = 1) -> sparse.csr_array:
        """[observation, period]: a term for each phase."""
        return _one_hot(self.position % period, height, period)

    def waves_beside(self, terms: Terms, period: int, smallest: float) -> list[int]:
        """The divisors of ``period`` whose waves explain more than the terms and the groups do.

        They are tested at 5% together. A wave must be ``smallest`` from trough to crest.
        """
        sums, chance, information = self._left_by(terms, [self.by_phase(self.modulus)])
        divisors, found = [d for d in range(2, period + 1) if period % d == 0], []
        for divisor in divisors:
            turns = [k / divisor for k in range(divisor) if math.gcd(k, divisor) == 1]
            angles = 2 * np.pi * np.outer(range(self.modulus), turns)
            basis = np.cos(angles) + np.sin(angles)
            sizes, axes = np.linalg.eigh(basis.T @ information @ basis)
            # The terms may take up some of these waves altogether.
            free = sizes > RESOLUTION * self.count.sum()
            basis = basis @ axes[:, free] / np.sqrt(sizes[free])
            is_large = np.ptp(basis @ (sums @ basis)) >= max(smallest, RESOLUTION)
            if is_large and chance(basis) <= ALPHA / len(divisors):
                found.append(divisor)
        return found

    def shows(self, terms: Terms) -> bool:
        """Whether the terms explain something that no profile over the phases could."""
        sums, chance, information = self._left_by([self.by_phase(self.modulus)], terms)
        sizes, axes = np.linalg.eigh(information)
        free = sizes > RESOLUTION * self.count.sum()
        basis = axes[:, free] / np.sqrt(sizes[free])
        return bool(((sums @ basis) ** 2).sum() > RESOLUTION and chance(basis) <= ALPHA)

    def _left_by(
        self, terms: Terms, others: Terms
    ) -> tuple[Array, Callable[[Array], float], Array]:
        """What the terms leave for the others: their products with the residuals, the p-value of
        those along a basis, and their information matrix."""
        columns = [sparse.csr_array(x.reshape(len(self.score), -1)) for x in (*terms, *others)]
        design = sparse.hstack(columns, format="csr")
        width = sum(x.shape[1] for x in columns[len(terms) :])
        fitted, tested = slice(-width), slice(-width, None)
        weighted, groups = design * self.count[:, None], _one_hot(self._group)
        sizes, sums = groups.T @ self.count, groups.T @ weighted
        gram = (design.T @ weighted - sums.T @ (sums / sizes.clip(min=1)[:, None])).toarray()
        inverse = np.linalg.pinv(gram[fitted, fitted], 1e-10, hermitian=True)

        def centred(x: Array) -> Array:
            return np.asarray(x - (groups.T @ (self.count * x) / sizes.clip(min=1))[self._group])

        slopes = inverse @ (weighted.T @ centred(self.score))[fitted]
        rest = centred(self.score - design[:, fitted] @ slopes)
        # How a residual moves each product, less what the terms would take of that.
        lever = np.vstack([-inverse @ gram[fitted, tested], np.eye(width)])
        products, centring = self._products(design, rest, sums[[0]] / max(1, sizes[0]))
        covariance = lever.T @ (centring.T @ (products.T @ products).toarray() @ centring) @ lever
        null = normal_draws(np.zeros(width), covariance, np.random.default_rng(0))
        left = (weighted.T @ rest)[tested]

        def chance(basis: Array) -> float:
            nulls = [null @ basis]
            if self.haystacks:
                parts = products @ (centring @ lever @ basis)
                nulls.append(self.haystacks.errors(parts, pooled=True))
            return max(p_value(((left @ basis) ** 2).sum(), (x**2).sum(axis=-1)) for x in nulls)

        return left, chance, gram[tested] @ lever

    @cached_property
    def _group(self) -> np.ndarray:
        """An example that is seen at several positions is a group. All others make up group 0."""
        last = np.zeros(self.example.max() + 2, np.int64)
        last[self.example] = self.position
        moves = np.bincount(self.example + 1, self.position != last[self.example]) > 0
        return np.where(moves[self.example + 1], self.example + 1, 0)

    def _products(
        self, design: sparse.csr_array, rest: Array, mean: sparse.csr_array
    ) -> tuple[sparse.csr_array, Array]:
        """Each example's part in the design's products with the residuals, as two factors.

        ``mean`` is the design's over group 0, whose level no one example decides.
        """
        alone = self.example < 0
        units = np.where(alone, self.example.max() + np.cumsum(alone), self.example)
        width = max(units.max() + 1, len(self.haystacks.each))
        errors = _one_hot(units, rest * np.where(alone, np.sqrt(self.count), self.count), width).T
        products = errors @ sparse.hstack([design, sparse.csr_array((self._group == 0)[:, None])])
        return products, np.vstack([np.eye(design.shape[1]), -mean.toarray()])


def net_of_trend(period: int, seen: Observations, smallest: float) -> int | None:
    """What is left of a period beside a cubic in position, or what fits in a narrower span.

    The profile does not repeat after less than ``period``. Over one modulus, a cubic can take up
    most of a long wave, so a shorter period also needs evidence that there is a trend.
    """
    degree = np.clip(len(np.unique(seen.shift)) - 2, 1, _CUBIC)
    trend = [seen.shift**power for power in range(1, degree + 1)]
    left = _beside(trend, period, seen, smallest)
    if left is None or left == period:
        return left
    repeats_often = seen.modulus >= 3 * left and seen.modulus - left > 2 * _CUBIC
    return left if repeats_often or seen.shows(trend) else period


def _beside(trend: Terms, period: int, seen: Observations, smallest: float) -> int | None:
    if not (found := seen.waves_beside(trend, period, smallest)):
        return None
    # The fit bends a short wave, and a trend may change its height. Either looks like a longer one.
    left = math.lcm(*found)
    for shorter in (d for d in range(2, left) if d == math.lcm(*(x for x in found if d % x == 0))):
        powers = range(3 if 6 * shorter <= seen.modulus else 1)
        waves = [seen.by_phase(shorter, seen.shift**power) for power in powers]
        if not seen.waves_beside([*trend, *waves], left, smallest):
            return shorter
    return left


def net_of_position(
    period: int, table: Array, positions: Array, smallest: float, haystacks: Haystacks = UNSHARED
) -> int | None:
    """What is left of a period once position is allowed an effect of its own.

    Both are [example, phase]. Where an example moves a token at a time, that effect is a trend.
    Where it jumps, as in a needle suite, it is a wave of any length.
    """
    seen = Observations.of_table(table, positions, haystacks)
    if (np.ptp(positions, axis=1) == seen.modulus - 1).all():
        return net_of_trend(period, seen, smallest)
    if (frequency := _stray_frequency(table, positions, period)) is None:
        return period
    angle = 2 * np.pi * frequency * seen.position
    found = seen.waves_beside([np.cos(angle), np.sin(angle)], seen.modulus, smallest)
    return shared_period(period, math.lcm(*found))


def _stray_frequency(table: Array, positions: Array, period: int) -> float | None:
    """That of the best wave in position, if it explains more than phases can."""
    known = np.isfinite(table)
    means = np.where(known, table, 0).sum(axis=1) / known.sum(axis=1).clip(min=1)
    centred = np.where(known, table - means[:, None], 0)
    residual = centred - centred.mean(axis=0)
    places, index = np.unique(positions.ravel(), return_inverse=True)
    sums, counts = np.bincount(index, residual.ravel()), np.bincount(index)
    waves = np.exp(2j * np.pi * _FREQUENCIES[:, None] * places)
    by_phase = (places % centred.shape[1])[:, None] == np.arange(centred.shape[1])
    # The part of each wave that the phases' means cannot take up.
    free = counts.sum() - (np.abs((waves * counts) @ by_phase) ** 2).sum(axis=1) / len(centred)
    score = np.abs(waves @ sums) ** 2 / free.clip(min=1) / max(residual.var(), RESOLUTION**2)
    # The score is exponential by chance, and there is about one free frequency for two places.
    if score.max() < math.log(len(places) / 2 / ALPHA):
        return None
    frequency = _FREQUENCIES[score.argmax()]
    # A wave that stays within half a turn of the period's own is that wave, changing in height.
    nearest = max(1, round(frequency * period)) / period
    return float(frequency) if abs(frequency - nearest) * np.ptp(places) >= 0.5 else None


def _one_hot(index: np.ndarray, values: Array | float = 1, width: int = 0) -> sparse.csr_array:
    shape, data = (len(index), width or index.max() + 1), values * np.ones(len(index))
    return sparse.csr_array((data, index, np.arange(len(index) + 1)), shape)
