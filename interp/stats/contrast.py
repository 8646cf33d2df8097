"""Differences between models' profiles, with examples resampled for all models together."""

import numpy as np

from interp.stats.extremes import summaries_by_example
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import Array, interval

SUMMARIES = ("mean", "worst", "gap")


def contrasts(
    tables: Array, proportion: bool, haystacks: Haystacks = UNSHARED
) -> tuple[Array, Array]:
    """From [example, model, phase]: each model less the first [model, summary], and intervals."""
    known = np.isfinite(tables)
    cells = np.stack([np.where(known, tables, 0), known], axis=1)
    change = _less_first(cells.sum(axis=0))
    if proportion:
        # A made-up gain and loss at each phase, or models that never differ would be known equal.
        phases = tables.shape[2]
        gains = np.tile(np.eye(phases)[:, None, None], (1, *cells.shape[1:3], 1))
        losses = gains.copy()
        gains[:, 0, 0], losses[:, 0, 1:] = 0, 0
        cells = np.concatenate([cells, gains, losses])
    low, high = np.moveaxis(interval(_less_first(haystacks.bootstrap_sums(cells))), -1, 0)
    # Noise gives even a flat model a gap, and the noisier model the larger one. A draw has the
    # rows' noise and as much again.
    observed, held_out = summaries_by_example(tables, haystacks)
    luck = np.sqrt(2) * (held_out - observed).mean(axis=0)
    down, up = luck.clip(max=0), luck.clip(min=0)
    spans = np.stack([np.minimum(low, change), np.maximum(high, change)], axis=-1)
    spans[1:] += np.stack([down[1:] - up[0], up[1:] - down[0]], axis=-1)
    return change, spans.clip(-1, 1) if proportion else spans


def _less_first(sums: Array) -> Array:
    """From [..., 2, model, phase], which holds sums and counts."""
    value = sums[..., 0, :, :] / sums[..., 1, :, :].clip(min=1)
    each = np.stack([value.mean(axis=-1), value.min(axis=-1), np.ptp(value, axis=-1)], axis=-1)
    return np.asarray(each - each[..., :1, :])
