"""Finding the period of a profile among the divisors of its modulus."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import fdtrc

from interp.stats.resampling import ALPHA, Array, p_value

# With fewer examples only the strongest part of a wave shows, and its period would be too short.
FEWEST_EXAMPLES = 8
# The smallest wave that is worth a period, from trough to crest, in logits or nats.
SMALLEST_WAVE = 0.1
# Differences smaller than this are rounding.
RESOLUTION = 1e-5
# The level at which two phases that a period holds equal refute it.
_REFUTED = ALPHA / 10


def detect_period(means: Array, nulls: Sequence[Array], smallest: float = 0) -> int | None:
    """The shortest period that explains every significant wave in ``means``, or ``None``.

    Each Fourier frequency repeats first after some divisor d of the modulus. The power at each d
    is tested against each of ``nulls`` [draw, phase], at 5% over all divisors together. The period
    is the least common multiple of the d that pass, with a wave of at least ``smallest``.
    """
    repeats, spectrum = _repeats(len(means)), np.fft.fft(means)
    power, by_chance = np.abs(spectrum) ** 2, np.abs(np.fft.fft(nulls)) ** 2
    divisors = sorted(set(repeats.tolist()) - {1})
    found = [
        d
        for d in divisors
        if max(p_value(power[repeats == d].sum(), x[:, repeats == d].sum(1)) for x in by_chance)
        <= ALPHA / len(divisors)
        and np.ptp(np.fft.ifft(np.where(repeats == d, spectrum, 0)).real) >= smallest
    ]
    return math.lcm(*found) if found else None


def waves(table: Array) -> Iterator[Array]:
    """The parts of [..., phase] that first repeat after each divisor of the modulus above 1."""
    repeats, spectrum = _repeats(table.shape[-1]), np.fft.fft(table)
    return (np.fft.ifft(spectrum * (repeats == d)).real for d in np.unique(repeats)[1:])


def unrefuted(period: int, means: Array, errors: Sequence[Array], smallest: float) -> int:
    """Its first multiple that holds no two phases equal which differ by ``smallest``, and by more
    than each set of ``errors`` [draw, phase] allows. One weak phase spreads thinly over all waves.
    """

    def apart(x: Array, longer: int) -> Array:
        return np.asarray(np.ptp(x.reshape(*x.shape[:-1], -1, longer), axis=-2).max(axis=-1))

    for longer in (x for x in range(period, len(means), period) if len(means) % x == 0):
        seen = float(apart(means, longer))
        if seen < smallest or any(p_value(seen, apart(x, longer)) > _REFUTED for x in errors):
            return longer
    return len(means)


def shared_period(one: int, other: int | None) -> int | None:
    """What two measurements agree on."""
    return period if (period := math.gcd(one, other or 1)) > 1 else None


def testable_periods(length: int) -> list[int]:
    """Those that fit twice in a series, with something left over to stand for its noise."""
    return [period for period in range(2, length // 2 + 1) if length > period + 2]


def repeating_period(series: Array) -> int | None:
    """The period of a series with no examples behind it, by F tests against a line with a step."""
    steps, periods = np.arange(len(series)), testable_periods(len(series))

    def error(group: np.ndarray) -> float:
        design = np.column_stack([steps, group[:, None] == np.unique(group)])
        residual = series - design @ np.linalg.lstsq(design, series)[0]
        return float(residual @ residual) + len(series) * RESOLUTION**2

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
