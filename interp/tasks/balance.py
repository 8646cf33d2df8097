"""Where to put the needle, so that its depth says nothing about its phase.

The filler before the needle is a guard plus U1 + U2 + U3 + F, each U uniform on 0..M-1. Given any
residue mod M, such a sum has the same mean and the same variance.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def least_filler(modulus: int) -> int:
    return 3 * (modulus - 1)


def usual_filler(modulus: int) -> int:
    """The filler of the paper's suites: 144 tokens at modulus 24, and 48 at modulus 8."""
    return 6 * modulus


def offset_distribution(filler: int, modulus: int) -> NDArray[np.float64]:
    """The probability that 0, 1, ..., ``filler`` of the filler tokens come before the needle."""
    jitter = min(modulus + 3, filler - least_filler(modulus))
    weights = np.ones(jitter + 1)
    for _ in range(3):
        weights = np.convolve(weights, np.ones(modulus))
    spare = filler + 1 - len(weights)
    return np.pad(weights / weights.sum(), (spare // 2, spare - spare // 2))


def offsets_at(quantiles: NDArray[np.float64], distribution: NDArray[np.float64]) -> list[int]:
    """For each residue of the offset, its quantile of the distribution given that residue."""
    modulus, offsets = len(quantiles), []
    for residue, quantile in enumerate(quantiles):
        cumulative = distribution[residue::modulus].cumsum()
        step = np.searchsorted(cumulative, quantile * cumulative[-1], side="right")
        offsets.append(residue + modulus * int(step))
    return offsets


def even_quantiles(
    example: int, modulus: int, strata: int, stream: Sequence[int]
) -> NDArray[np.float64]:
    """A quantile for each residue. Each run of ``strata`` examples covers 0..1 evenly.

    Residues draw independently. With one quantile for all, neighbouring phases would stand at
    neighbouring depths, and a smooth effect of depth could pass a permutation test as a period.
    """
    run, place = divmod(example, strata)
    rng = np.random.default_rng([*stream, run])
    order = rng.permuted(np.tile(np.arange(strata), (modulus, 1)), axis=1)
    return (order + rng.random(order.shape))[:, place] / strata


def spread(total: int, gaps: int, most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Share ``total`` spacers at random among ``gaps`` gaps that take ``most`` each."""
    seats = rng.choice(gaps * most, size=total, replace=False)
    return np.bincount(seats // most, minlength=gaps)
