"""How well one set of numbers predicts another."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.period import FEWEST_EXAMPLES
from interp.stats.resampling import ALPHA, Array, interval

# A profile follows a shift if it stays this close to the prediction, and goes at least this far.
LARGEST_ERROR, LEAST_SLOPE = 0.15, 0.5


def correlation(predicted: Array, observed: Array) -> float | None:
    """Pearson's r over all cells; ``None`` with fewer than three, or if either side is constant."""
    predicted, observed = predicted.ravel(), observed.ravel()
    if len(predicted) < 3 or min(np.ptp(predicted), np.ptp(observed)) < 1e-12:
        return None
    return float(np.corrcoef(predicted, observed)[0, 1])


def shift_r2(before: Array, after: Array, shift: int, used: np.ndarray) -> float | None:
    """Between the predicted and the observed change of a profile, over the phases ``used``."""
    r = correlation((np.roll(before, shift) - before)[used], (after - before)[used])
    return None if r is None else r * r


def r2_interval(
    clean: Array, moved: Array, shift: int, used: np.ndarray, haystacks: Haystacks = UNSHARED
) -> Array:
    """From tables [example, phase]. Noise biases R², and resampling adds as much bias again, so the
    interval spans both the draws and their mirror image about the estimate."""
    tables = np.stack([clean, moved], axis=1)
    if (r2 := shift_r2(clean.mean(axis=0), moved.mean(axis=0), shift, used)) is None:
        return np.full(2, np.nan)
    ends = interval(
        np.array([shift_r2(a, b, shift, used) or 0 for a, b in haystacks.bootstrap_means(tables)])
    )
    margin = np.abs(ends - r2).max()
    return np.clip([r2 - margin, r2 + margin], 0, 1)


class ShiftFit(NamedTuple):
    """How a profile under a shift compares with the clean one, rolled.

    Attributes:
        error: The largest difference between the two; NaN if no phase is used.
        slope: Of the observed change on the predicted change, through zero. It is 1 for a profile
            that goes all the way, 0 for one that stays, and NaN if no change is predicted.
    """

    error: float
    error_ci: Array
    slope: float
    slope_ci: Array

    @property
    def falls_short(self) -> bool:
        return bool(self.slope_ci[1] < LEAST_SLOPE)

    @property
    def is_close(self) -> bool:
        return bool(self.error_ci[1] < LARGEST_ERROR)

    @property
    def follows(self) -> bool | None:
        """For accuracy; ``None`` if the rows leave it open.

        Both changes share the clean profile's noise, so a flat profile's slope is about a half.
        """
        if self.error_ci[0] > LARGEST_ERROR or self.falls_short:
            return False
        return True if self.is_close and self.slope_ci[0] > LEAST_SLOPE else None


def fit_shift(
    clean: Array,
    moved: Array,
    shift: int,
    used: np.ndarray,
    proportion: bool,
    haystacks: Haystacks = UNSHARED,
) -> ShiftFit:
    """The tables are [example, phase], on the same examples. ``used`` marks the phases to fit."""
    unknown = np.full(2, np.nan)
    if not used.any():
        return ShiftFit(np.nan, unknown, np.nan, unknown)
    rolled = np.roll(clean, shift, axis=1)
    changes = np.stack([rolled - clean, moved - clean], axis=1)[..., used]
    slope, slope_ci = float(_slope(changes.mean(axis=0))), unknown
    if len(clean) >= FEWEST_EXAMPLES and np.isfinite(slope):
        slope_ci = interval(np.nan_to_num(_slope(haystacks.bootstrap_means(changes)), nan=1))
    errors = (moved - rolled)[:, used]
    largest = float(np.abs(errors.mean(axis=0)).max())
    return ShiftFit(largest, _largest_interval(errors, proportion, haystacks), slope, slope_ci)


def _slope(changes: Array) -> Array:
    predicted, observed = changes[..., 0, :], changes[..., 1, :]
    size = (predicted**2).sum(axis=-1)
    return np.asarray((predicted * observed).sum(axis=-1) / np.where(size > 1e-20, size, np.nan))


def _largest_interval(errors: Array, proportion: bool, haystacks: Haystacks) -> Array:
    """Of the largest absolute mean. Any phase may lift the lower end by chance, so that end is
    corrected for their number. The upper end need only cover the one that is truly largest."""
    n, phases = errors.shape
    if n < 2:
        return np.array([0, 1 if proportion else np.inf])
    # One made-up gain and one loss, as for a knockout.
    made_up = 2 * (1 if proportion else np.abs(errors).max()) ** 2
    variance = errors.var(axis=0) * haystacks.design_effect(errors)
    spread = np.sqrt((n * variance + made_up) / (n - 1) / n)
    size = np.abs(errors.mean(axis=0))
    low = (size - stdtrit(haystacks.freedom(n), 1 - ALPHA / 2 / phases) * spread).max()
    high = (size + stdtrit(haystacks.freedom(n), 1 - ALPHA / 2) * spread).max()
    return np.clip([low, high], 0, 1 if proportion else None)
