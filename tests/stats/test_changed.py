"""The test for changed answers, on simulated tables."""

import numpy as np
import pytest
from scipy.stats import binomtest

from interp.stats.changed import BY_ROUNDING, beyond_rounding
from interp.stats.haystacks import Haystacks

RUNS = 200


def tables(shares, examples=100):
    return 1.0 * (np.random.default_rng(0).random((RUNS, examples, 8)) < shares)


def test_one_phase_is_the_exact_binomial_test():
    table = np.array([[1.0]] * 4 + [[0.0]] * 28 + [[np.nan]] * 5)
    found = beyond_rounding(table)
    # The phase and the mean are two tests.
    assert found.p_value[0] == pytest.approx(2 * binomtest(4, 32, BY_ROUNDING, "greater").pvalue)
    assert found.bound[0] == pytest.approx(
        binomtest(4, 32, alternative="less").proportion_ci().high
    )


def test_rounding_at_its_allowance_is_seldom_blamed():
    assert np.mean([beyond_rounding(x).detected for x in tables(BY_ROUNDING)]) <= 0.05


def test_nor_is_rounding_that_upsets_whole_examples_or_haystacks():
    whole = np.repeat(tables(BY_ROUNDING)[..., :1], 8, axis=2)
    assert np.mean([beyond_rounding(x).detected for x in whole]) <= 0.05
    shared = np.repeat(tables(BY_ROUNDING, examples=12), 8, axis=1)
    haystacks = Haystacks.of(np.arange(96) // 8)
    assert np.mean([beyond_rounding(x, haystacks).detected for x in shared]) <= 0.05
    assert np.mean([beyond_rounding(x).detected for x in shared]) > 0.5


def test_a_fault_is_named_at_its_phase_alone():
    shares = np.where(np.arange(8) == 5, 0.15, 0.005)
    assert np.mean([beyond_rounding(x).phases == [5] for x in tables(shares)]) > 0.9


def test_a_fault_that_no_phase_shows_alone_is_found_in_all_together():
    found = beyond_rounding(1.0 * (np.arange(800).reshape(8, 100).T % 104 < 5))
    assert (found.detected, found.phases) == (True, [])


def test_the_bound_covers_a_fault_that_was_missed():
    bounds = [beyond_rounding(x).bound[5] for x in tables(0.1 * (np.arange(8) == 5), 32)]
    assert np.mean(np.array(bounds) >= 0.1) >= 0.93
    nothing = beyond_rounding(np.hstack([np.zeros((100, 1)), np.full((100, 1), np.nan)]))
    assert nothing.bound == pytest.approx([0.03, 1], abs=0.001)
    assert not nothing.detected
