"""Whether more answers changed, at some phase, than rounding would change."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaincinv

from interp.stats.effects import holm
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import ALPHA, Array

# Rounding can tip a choice inside the model, such as a top-k, and so change even a clear answer.
BY_ROUNDING = 0.02


@dataclass(frozen=True)
class Changed:
    """Of the null that at most ``BY_ROUNDING`` of the answers change.

    Attributes:
        p_value: [phase], and ``mean_p_value`` for all phases together: Holm-adjusted as one family.
        bound: [phase]; the largest true share that the rows cannot rule out, at 95%.
    """

    p_value: Array
    mean_p_value: float
    bound: Array

    @property
    def phases(self) -> list[int]:
        return np.flatnonzero(self.p_value <= ALPHA).tolist()

    @property
    def detected(self) -> bool:
        return bool(self.phases) or self.mean_p_value <= ALPHA


def beyond_rounding(changed: Array, haystacks: Haystacks = UNSHARED) -> Changed:
    """From a table [example, phase] of 0s and 1s, in which NaN is unknown."""
    known = np.isfinite(changed)
    each = [
        _tails(x[seen], haystacks.among(seen)) for x, seen in zip(changed.T, known.T, strict=True)
    ]
    # An example that rounding upsets may be upset at every phase, so its prompts are one unit.
    units = haystacks.each if haystacks else np.arange(len(changed))
    together, _ = _tails(changed[known], Haystacks.of(units[np.nonzero(known)[0]], fewest=2))
    p_values, bounds = np.transpose(each)
    adjusted = holm(np.append(p_values, together))
    return Changed(adjusted[:-1], float(adjusted[-1]), bounds)


def _tails(changed: Array, units: Haystacks) -> tuple[float, float]:
    """The binomial p-value and upper bound, for as many independent answers as these are worth."""
    if not len(changed):
        return 1.0, 1.0
    worth = float(units.widening(changed))
    hits, misses = changed.sum() / worth, (1 - changed).sum() / worth
    return (
        float(betainc(hits, misses + 1, BY_ROUNDING)) if hits else 1.0,
        float(betaincinv(hits + 1, misses, 1 - ALPHA)) if misses else 1.0,
    )
