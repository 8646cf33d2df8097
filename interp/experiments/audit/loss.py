"""What interventions cost an audit's mean, against the dense model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from interp.common.units import ACCURACY
from interp.stats.haystacks import Haystacks
from interp.stats.resampling import Array
from interp.stats.threshold import mean_bounds


@dataclass(frozen=True)
class Loss:
    """From two tables of verdicts [item, phase]. A reply that was not judged counts as wrong."""

    dense: Array
    edited: Array
    haystacks: Haystacks

    @property
    def dense_mean(self) -> float:
        return float(np.nan_to_num(self.dense).mean())

    @property
    def mean(self) -> float:
        return float(self._by_item.mean())

    @cached_property
    def ci(self) -> Array:
        """An item is often lost at all its phases together, so it counts once."""
        return mean_bounds(self._by_item, self.haystacks)

    @cached_property
    def _by_item(self) -> Array:
        return np.asarray((np.nan_to_num(self.dense) - np.nan_to_num(self.edited)).mean(axis=1))

    def items_to_decide(self, limit: float, most: int) -> int | None:
        """About how many in all would put the interval on one side of ``limit``, if the loss is as
        observed. ``None`` if ``most`` would not."""
        n = np.arange(len(self.dense) + 1, most + 1)
        low, high = mean_bounds(self._by_item, self.haystacks, n / len(self.dense))
        enough = n[(high <= limit) | (low > limit)]
        return int(enough[0]) if len(enough) else None

    def to_dict(self) -> dict[str, Any]:
        return {"dense_mean": self.dense_mean, "loss": self.mean, "loss_ci": self.ci}

    def __str__(self) -> str:
        return f"loss of {ACCURACY.number(self.mean)} points {ACCURACY.span(self.ci)}"
