"""Finding the period of a profile among the divisors of its modulus."""

import math

import numpy as np
from scipy.special import fdtrc

from interp.stats.resampling import ALPHA, Array, flipped_means, p_value

# With fewer examples only the strongest part of a wave shows, and its period would be too short.
FEWEST_EXAMPLES = 8
# The smallest wave that is worth a period, from trough to crest, in logits or nats.
SMALLEST_WAVE = 0.1
# Differences smaller than this are rounding.
_RESOLUTION = 1e-5
_FREQUENCIES = np.arange(1, 257) / 512


def detect_period(means: Array, null_means: Array, smallest: float = 0) -> int | None:
    """The shortest period that explains every significant wave in ``means``, or ``None``.

    Each Fourier frequency repeats first after some divisor d of the modulus. The power at each d
    is tested against ``null_means`` [draw, phase], at 5% over all divisors together. The period is
    the least common multiple of the d that pass, with a wave of at least ``smallest``.
    """
    repeats, spectrum = _repeats(len(means)), np.fft.fft(means)
    power, null_power = np.abs(spectrum) ** 2, np.abs(np.fft.fft(null_means)) ** 2
    divisors = sorted(set(repeats.tolist()) - {1})
    found = [
        d
        for d in divisors
        if p_value(power[repeats == d].sum(), null_power[:, repeats == d].sum(axis=1))
        <= ALPHA / len(divisors)
        and np.ptp(np.fft.ifft(np.where(repeats == d, spectrum, 0)).real) >= smallest
    ]
    return math.lcm(*found) if found else None


def net_of_position(period: int, table: Array, positions: Array, smallest: float) -> int | None:
    """What is left of a period once position is allowed an effect that is not one of phase.

    Both are [example, phase]. Where an example moves a token at a time, that effect is a trend.
    Where it jumps, as in a needle suite, it is a wave of any length, as RoPE gives.
    """
    known, modulus = np.isfinite(table), table.shape[1]
    means = np.where(known, table, 0).sum(axis=1) / known.sum(axis=1).clip(min=1)
    centred = np.where(known, table - means[:, None], 0)

    def left_by(terms: list[Array]) -> int | None:
        return detect_period(*_means_without(centred, terms), smallest)

    shorter = []
    if (np.ptp(positions, axis=1) == modulus - 1).all():
        shift = 2 * (positions - positions.min(axis=1, keepdims=True)) / (modulus - 1) - 1
        terms = [shift**power for power in range(1, 4 if modulus >= 16 else 2)]
        shorter = [d for d in range(2, modulus // 6 + 1) if period % d == 0 and d < period]
    elif (wave := _stray_wave(centred, positions, period)) is not None:
        terms = wave
    else:
        return period
    if (left := math.gcd(period, left_by(terms) or 1)) == 1:
        return None
    # A trend also changes a wave's height as it goes, which would pass for a longer period.
    for d in (d for d in shorter if left % d == 0):
        waves = [shift**power * (positions % d == r) for power in range(3) for r in range(d)]
        if left_by([*terms, *waves]) is None:
            return d
    return left


def _means_without(centred: Array, terms: list[Array]) -> tuple[Array, Array]:
    """The phases' means once the terms are fitted and taken out, and draws of them under the null.

    The draws are fitted too. A term that resembles a period takes most of that period's wave, and
    the rest would otherwise pass for noise.
    """
    design = np.stack([x - x.mean(axis=1, keepdims=True) for x in terms], axis=2)
    flat = design.reshape(-1, len(terms))
    inverse = np.linalg.pinv(flat.T @ flat / len(centred))

    def fits(table: Array) -> Array:
        return np.einsum("ep,ept->et", table, design) @ inverse

    rest = centred - design @ fits(centred).mean(axis=0)
    return rest.mean(axis=0), flipped_means(rest - fits(rest) @ design.mean(axis=0).T)


def _stray_wave(centred: Array, positions: Array, period: int) -> list[Array] | None:
    """The cosine and sine of the best wave in position, if it explains more than phases can."""
    residual = centred - centred.mean(axis=0)
    places, index = np.unique(positions.ravel(), return_inverse=True)
    sums, counts = np.bincount(index, residual.ravel()), np.bincount(index)
    waves = np.exp(2j * np.pi * _FREQUENCIES[:, None] * places)
    by_phase = (places % centred.shape[1])[:, None] == np.arange(centred.shape[1])
    # The part of each wave that the phases' means cannot take up.
    free = counts.sum() - (np.abs((waves * counts) @ by_phase) ** 2).sum(axis=1) / len(centred)
    score = np.abs(waves @ sums) ** 2 / free.clip(min=1) / max(residual.var(), _RESOLUTION**2)
    # The score is exponential by chance, and there is about one free frequency for two places.
    if score.max() < math.log(len(places) / 2 / ALPHA):
        return None
    frequency = _FREQUENCIES[score.argmax()]
    # A wave that stays within half a turn of the period's own is that wave, changing in height.
    nearest = max(1, round(frequency * period)) / period
    if abs(frequency - nearest) * np.ptp(places) < 0.5:
        return None
    angle = 2 * np.pi * frequency * positions
    return [np.cos(angle), np.sin(angle)]


def testable_periods(length: int) -> list[int]:
    """Those that fit twice in a series, with something left over to stand for its noise."""
    return [period for period in range(2, length // 2 + 1) if length > period + 2]


def repeating_period(series: Array) -> int | None:
    """The period of a series with no examples behind it, by F tests against a line with a step."""
    steps, periods = np.arange(len(series)), testable_periods(len(series))

    def error(group: np.ndarray) -> float:
        design = np.column_stack([steps, group[:, None] == np.unique(group)])
        residual = series - design @ np.linalg.lstsq(design, series)[0]
        return float(residual @ residual) + len(series) * _RESOLUTION**2

    errors = {period: error(steps % period) for period in periods}
    errors[1] = min(error(steps < step) for step in steps)

    def p(period: int, simpler: int) -> float:
        added, left = period - simpler, len(series) - period - 1
        gain = max(0, errors[simpler] - errors[period]) / added
        return float(fdtrc(added, left, gain / (errors[period] / left)))

    best = min(periods, key=lambda period: p(period, 1), default=None)
    if best is None or p(best, 1) > ALPHA / len(periods):
        return None
    for longer in periods:
        if longer > best and longer % best == 0 and p(longer, best) <= ALPHA / len(periods):
            best = longer
    return best


def _repeats(modulus: int) -> np.ndarray:
    """After how many steps each Fourier frequency first repeats."""
    return np.asarray(modulus // np.gcd(np.arange(modulus), modulus))
