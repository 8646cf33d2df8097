"""A stated period never holds two phases equal that the data tell apart."""

import numpy as np
import pandas as pd
import pytest

import interp
from interp.stats.profile import counted_profile, paired_profile
from tests.helpers.simulation import simulate

ANGLES = 2 * np.pi * np.arange(8) / 8
# A cubic takes up most of what tells these from a shorter period.
EIGHTS = {
    "uneven": np.array([0.6, 0.2, 0.4, 0.45, 0.3, 0.3, 0.65, 0.4]),
    "a wave on a zigzag": 0.5 + 0.2 * np.sin(ANGLES) + 0.1 * np.cos(4 * ANGLES),
    "a ramp on a square": 0.25 + 0.05 * np.arange(8) + np.tile([0.2, 0, 0, 0.2], 2),
}


def counts(heading, places, accuracy):
    return pd.DataFrame({heading: places, "correct": (1000 * accuracy).round(), "total": 1000})


@pytest.mark.parametrize("name", EIGHTS)
@pytest.mark.parametrize(
    ("heading", "first", "modulus"),
    [("phase", 0, None), ("position", 0, None), ("position", 1, 8), ("position", 1003, 8)],
)
def test_counts_over_one_stride_keep_their_period(name, heading, first, modulus):
    table = counts(heading, first + np.arange(8), EIGHTS[name])
    assert interp.score_file(table, modulus=modulus).profiles["all"].period == 8


@pytest.mark.parametrize("name", EIGHTS)
def test_items_of_one_template_keep_their_period(name):
    positions = np.tile(40 + np.arange(8), (300, 1))
    assert paired_profile(simulate(EIGHTS[name], 300), True, positions).period == 8


def test_no_trend_is_fitted_to_phases_and_a_saved_result_says_so(tmp_path):
    wave = 0.5 + 0.2 * np.sin(ANGLES)
    interp.score_file(counts("phase", range(8), wave), out=tmp_path)
    profile = interp.load_result(tmp_path).profiles["all"]
    assert (profile.period, profile.period_check) == (8, "phases")


def test_a_trend_that_shows_over_raw_positions_is_not_part_of_the_period():
    at = np.arange(100, 124)
    table = counts("position", at, 0.1 + 0.025 * (at - 100) + 0.2 * (at % 4 == 3))
    assert (
        counted_profile(
            *(np.diag(table[x].to_numpy(float).reshape(3, 8).sum(0)) for x in ("correct", "total"))
        ).period
        == 8
    )
    assert interp.score_file(table, modulus=8).profiles["all"].period == 4


def test_one_weak_phase_refutes_a_short_period():
    accuracy = np.tile([0.8, 0.5], 12)
    accuracy[6] -= 0.11
    table = counts("phase", range(24), accuracy)
    assert interp.score_file(table).profiles["all"].period == 24
