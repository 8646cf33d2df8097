"""Finding the period of a profile among the divisors of its modulus."""

import math

import numpy as np

from interp.stats.resampling import ALPHA, Array, p_value


def detect_period(means: Array, null_means: Array) -> int | None:
    """The shortest period that explains every significant wave in ``means``, or ``None``.

    Each Fourier frequency repeats first after some divisor d of the modulus. The power at each d
    is tested against ``null_means`` [draw, phase], at 5% over all divisors together. The period is
    the least common multiple of the d that pass.
    """
    modulus = len(means)
    repeats = modulus // np.gcd(np.arange(modulus), modulus)
    power, null_power = np.abs(np.fft.fft(means)) ** 2, np.abs(np.fft.fft(null_means)) ** 2
    divisors = sorted(set(repeats.tolist()) - {1})
    found = [
        d
        for d in divisors
        if p_value(power[repeats == d].sum(), null_power[:, repeats == d].sum(axis=1))
        <= ALPHA / len(divisors)
    ]
    return math.lcm(*found) if found else None
