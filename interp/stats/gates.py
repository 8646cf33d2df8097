"""Summaries of a gate. Each is taken channel by channel, so opposite preferences do not cancel."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from interp.stats.resampling import Array

# A gate is uniform if its windows, on a logarithmic scale, are less than this far towards one slot.
_CONCENTRATED = 0.25


@dataclass(frozen=True)
class GateSummary:
    """One gate of one KV head.

    Attributes:
        weights: [channel, slot]; the mean gate.
        per_window: The effective number of slots in a window, averaged over windows and channels.
    """

    weights: Array
    per_window: float

    @property
    def mean(self) -> Array:
        return self.weights.mean(axis=0)

    @property
    def static(self) -> float:
        """The effective number of slots (exp of the entropy) of each channel's mean gate."""
        return float(np.exp(entr(self.weights).sum(axis=1)).mean())

    @property
    def peak_share(self) -> Array:
        """For each slot, the share of channels that favour it."""
        peaks = np.isclose(self.weights, self.weights.max(axis=1, keepdims=True), rtol=1e-6, atol=0)
        return (peaks / peaks.sum(axis=1, keepdims=True)).mean(axis=0)

    @property
    def kind(self) -> str:
        """``static`` if the mean gate has at least half the concentration of a single window."""
        slots = math.log(max(2, self.weights.shape[1]))
        per_window, static = (
            1 - math.log(max(1, x)) / slots for x in (self.per_window, self.static)
        )
        if per_window < _CONCENTRATED or self.weights.shape[1] == 1:
            return "uniform"
        return "static" if static >= per_window / 2 else "content-driven"


def key_to_value_offset(keys: GateSummary, values: GateSummary) -> int | None:
    """How many slots after the key gate the value gate stands, where both prefer some slots."""
    if keys.kind != "static" or values.kind != "static":
        return None
    return int(np.correlate(values.mean, keys.mean, "full").argmax()) - (len(keys.mean) - 1)


def coverage(keys: GateSummary, values: GateSummary, stride: int, offset: int) -> Array:
    """For each phase, how much a head writes of a key there times how much of the next token."""
    pairs = keys.mean[:-1] * values.mean[1:]
    phases = (np.arange(len(pairs)) - len(keys.mean) - offset) % stride
    return np.bincount(phases, pairs, minlength=stride).astype(np.float64)
