"""Differences between models' profiles, with examples resampled for all models together."""

import numpy as np

from interp.stats.effects import Effects, paired_effects
from interp.stats.extremes import summaries_by_example
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.profile import wilson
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
    if not proportion:
        return change, spans
    # If one model is always right and the other never, even the made-up cells leave equal gaps.
    is_point = (np.ptp(spans[:, -1], axis=-1) < 1e-9) & (np.arange(len(spans)) > 0)
    spans[is_point, -1] += wilson(np.zeros(1), np.array([len(tables)]))[0, 1] * np.array([-1, 1])
    return change, spans.clip(-1, 1)


def changes_by_phase(tables: Array, proportion: bool, haystacks: Haystacks = UNSHARED) -> Effects:
    """From [example, model, phase]: each later model less the first. Where some scores are unknown,
    each phase stands alone on its other examples, and nothing is tested."""
    differences = tables[:, 1:] - tables[:, :1]
    if (known := np.isfinite(differences).all(axis=1)).all():
        return paired_effects(differences, proportion, haystacks)
    each = [
        paired_effects(differences[seen, :, phase, None], proportion, haystacks.among(seen))
        for phase, seen in enumerate(np.transpose(known))
    ]
    change, ci = np.hstack([x.change for x in each]), np.hstack([x.change_ci for x in each])
    return Effects(change, ci, np.ones(change.shape), np.ones(len(change)))


def _less_first(sums: Array) -> Array:
    """From [..., 2, model, phase], which holds sums and counts."""
    value = sums[..., 0, :, :] / sums[..., 1, :, :].clip(min=1)
    each = np.stack([value.mean(axis=-1), value.min(axis=-1), np.ptp(value, axis=-1)], axis=-1)
    return np.asarray(each - each[..., :1, :])
