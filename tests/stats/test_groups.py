"""The test of groups against random ones, on channels whose parts in recall are known."""

import numpy as np
import pytest

from interp.stats.groups import beyond_random

CLEAN, SLOTS = np.array([0.37, 0.25, 0.36, 0.41]), np.repeat(range(4), [10, 18, 20, 16])
OWN = np.eye(4, dtype=bool)


def found(spread=0.5, own=1, first=1, runs=600):
    """[run, group, phase]. A channel counts ``own`` times at its slot's phase, and those of the
    first group count ``first`` times at every phase."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(runs):
        parts = rng.lognormal(0, spread, (len(SLOTS), 4)) * np.where(OWN[SLOTS], own, 1)
        parts[SLOTS == 0] *= first
        divisions = np.array([SLOTS, *(rng.permutation(SLOTS) for _ in range(19))])
        losses = OWN[divisions].swapaxes(1, 2) @ (CLEAN * parts / parts.sum(axis=0))
        verdicts.append(beyond_random(CLEAN, losses + rng.normal(0, 0.015, losses.shape)) <= 0.05)
    return np.array(verdicts)


@pytest.mark.parametrize("world", [{}, {"spread": 1.5}, {"first": 3}], ids=str)
def test_without_specialists_few_runs_find_any(world):
    assert found(**world).any(axis=(1, 2)).mean() < 0.075


def test_specialists_are_found_at_their_own_phases_only():
    verdicts = found(own=4)
    assert verdicts[:, OWN].mean() > 0.9
    assert verdicts[:, ~OWN].any(axis=1).mean() < 0.02


def test_a_group_that_costs_nothing_serves_nothing():
    losses = np.zeros((20, 1, 4))
    assert (beyond_random(0 * CLEAN, losses) == 1).all()
    losses[0, 0, 1:] = -0.3
    assert (beyond_random(CLEAN, losses) == 1).all()
