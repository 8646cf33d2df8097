"""Finding the period of a profile among the divisors of its modulus."""

import math

import numpy as np
from scipy.special import fdtrc

from interp.stats.resampling import ALPHA, Array, p_value

# Differences smaller than this are rounding.
_RESOLUTION = 1e-5


def detect_period(means: Array, null_means: Array) -> int | None:
    """The shortest period that explains every significant wave in ``means``, or ``None``.

    Each Fourier frequency repeats first after some divisor d of the modulus. The power at each d
    is tested against ``null_means`` [draw, phase], at 5% over all divisors together. The period is
    the least common multiple of the d that pass.
    """
    modulus = len(means)
    repeats = _repeats(modulus)
    power, null_power = np.abs(np.fft.fft(means)) ** 2, np.abs(np.fft.fft(null_means)) ** 2
    divisors = sorted(set(repeats.tolist()) - {1})
    found = [
        d
        for d in divisors
        if p_value(power[repeats == d].sum(), null_power[:, repeats == d].sum(axis=1))
        <= ALPHA / len(divisors)
    ]
    return math.lcm(*found) if found else None


def repeating_period(series: Array) -> int | None:
    """As ``detect_period``, for one series with no examples behind it.

    A period must fit at least twice. The waves that do not repeat within the series, a drift's
    included, stand for the noise in an F test.
    """
    repeats = _repeats(len(series))
    power, noisy = np.abs(np.fft.fft(series)) ** 2, repeats == len(series)
    noise = power[noisy].mean() + len(series) * _RESOLUTION**2
    divisors = sorted(set(repeats[~noisy].tolist()) - {1})
    found = [
        d
        for d in divisors
        if fdtrc((repeats == d).sum(), noisy.sum(), power[repeats == d].mean() / noise)
        <= ALPHA / len(divisors)
    ]
    return math.lcm(*found) if found else None


def _repeats(modulus: int) -> np.ndarray:
    """After how many steps each Fourier frequency first repeats."""
    return np.asarray(modulus // np.gcd(np.arange(modulus), modulus))
