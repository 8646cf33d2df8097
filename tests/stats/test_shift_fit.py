"""The verdict on a shift, on simulated profiles whose movement is known."""

import numpy as np
import pytest

from interp.stats.fit import fit_shift

CLEAN = np.array([0.95, 0.7, 0.9, 0.4, 0.95, 0.1, 0.9, 0.5])
ALL = np.ones(8, bool)


def fits(moved, examples, clean=CLEAN, runs=200):
    for seed in range(runs):
        draws = np.random.default_rng(seed).random((2, examples, 8))
        yield fit_shift(1.0 * (draws[0] < clean), 1.0 * (draws[1] < moved), 1, ALL, True)


def part_way(share, clean=CLEAN):
    return clean + share * (np.roll(clean, 1) - clean)


@pytest.mark.parametrize("examples", [8, 100])
@pytest.mark.parametrize("share", [1, 0.8, 0.1])
@pytest.mark.slow
def test_the_errors_interval_covers(share, examples):
    true = np.abs(part_way(share) - np.roll(CLEAN, 1)).max()
    ends = np.array([fit.error_ci for fit in fits(part_way(share), examples)])
    assert np.mean((ends[:, 0] <= true + 1e-12) & (true <= ends[:, 1])) >= 0.93


def test_a_profile_that_moves_follows_and_few_examples_leave_it_open():
    assert all(fit.follows for fit in fits(part_way(1), 1000, runs=10))
    assert {fit.follows for fit in fits(part_way(1), 4, runs=50)} == {None}
    assert np.mean([fit.follows is False for fit in fits(part_way(1), 30)]) <= 0.05


def test_a_tenth_of_the_way_does_not_follow_even_where_the_error_is_small():
    shallow = 0.5 + (CLEAN - 0.5) / 8
    for clean, examples in ((CLEAN, 100), (shallow, 4000)):
        found = [*fits(part_way(0.1, clean), examples, clean, runs=10)]
        assert {fit.follows for fit in found} == {False}
        assert np.mean([fit.slope for fit in found]) == pytest.approx(0.1, abs=0.04)
    assert max(fit.error_ci[1] for fit in found) < 0.15


def test_a_dead_model_does_not_follow():
    assert {fit.follows for fit in fits(np.zeros(8), 20, runs=20)} == {False}


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_a_flat_profile_is_never_said_to_follow(level):
    flat = np.full(8, level)
    assert np.mean([fit.follows is True for fit in fits(flat, 1000, flat, runs=40)]) <= 0.05


def test_with_no_phase_to_fit_there_is_no_verdict():
    assert fit_shift(np.eye(2), np.eye(2), 1, np.zeros(2, bool), True).follows is None
