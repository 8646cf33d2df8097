"""A profile's mean, worst phase and gap, with and without the luck of picking its extremes."""

import numpy as np

from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import Array

_FOLDS = 10


def summaries_by_example(tables: Array, haystacks: Haystacks = UNSHARED) -> tuple[Array, Array]:
    """From [example, model, phase]: each example's part in those three, [example, model, 3],
    as observed and held out. NaN is unknown.

    Noise lifts the best phase and lowers the worst, so the observed gap errs upwards. Held out,
    an example is read at the phases that other examples pick, so that gap errs downwards. The true
    gap lies between the two on average, and they agree where the extremes are clear.
    """
    known = np.isfinite(tables)
    means = np.nanmean(tables, axis=0)
    tables = means + np.where(known, tables - means, 0) / known.mean(axis=0)
    held_out, folds = np.empty((*tables.shape[:2], 3)), haystacks.units(len(tables)) % _FOLDS
    for fold in np.unique(folds):
        own = folds == fold
        held_out[own] = _at_extremes(tables[own], tables[~own].sum(axis=0))
    return _at_extremes(tables, means), held_out


def _at_extremes(tables: Array, profiles: Array) -> Array:
    """Phases that tie count alike."""

    def at(extreme: Array) -> Array:
        picked = np.isclose(profiles, extreme[:, None], rtol=1e-12, atol=0)
        return np.asarray((tables * picked).sum(axis=-1) / picked.sum(axis=-1))

    best, worst = at(profiles.max(axis=-1)), at(profiles.min(axis=-1))
    return np.stack([tables.mean(axis=-1), worst, best - worst], axis=-1)
