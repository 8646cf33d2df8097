"""The cost of straddling, on simulated outcomes with a known cost."""

import numpy as np
import pytest

from interp.common.units import ACCURACY
from interp.kernels.geometry import Geometry
from interp.results.straddling import Straddles
from interp.stats.straddling import straddling

STRADDLES = np.tile([0.0] * 5 + [1.0] * 5, (24, 1))


def simulated(inside, across, seed):
    """Examples differ, and an example's phases mostly agree."""
    rng = np.random.default_rng(seed)
    draws = np.where(rng.random((24, 10)) < 0.7, rng.random((24, 1)), rng.random((24, 10)))
    return (draws < np.where(STRADDLES, across, inside)).astype(float)


@pytest.mark.parametrize(("inside", "across"), [(0.5, 0.5), (0.9, 0.4), (0.76, 0.02), (1, 0.97)])
def test_the_intervals_cover_the_truth(inside, across):
    truth = np.array([inside, across, inside - across])
    found = [straddling(simulated(inside, across, s), STRADDLES, True) for s in range(200)]
    covered = np.mean([(x.ci[:, 0] <= truth) & (truth <= x.ci[:, 1]) for x in found], axis=0)
    assert covered.min() >= 0.9
    assert np.allclose(np.mean([x.value for x in found], axis=0), truth, atol=0.02)
    excludes_zero = np.mean([x.ci[2, 0] > 0 for x in found])
    assert excludes_zero > 0.95 if inside - across > 0.3 else excludes_zero < 0.05


def test_hard_examples_that_always_straddle_are_no_cost():
    straddles, table = STRADDLES.copy(), np.ones((24, 10))
    straddles[:8], table[:8] = 1, 0
    found = straddling(table, straddles, True)
    assert (found.examples, *found.value) == (16, 1, 1, 0)


@pytest.mark.parametrize(("boundary", "words"), [(0, "No fact straddles"), (2, "Every fact")])
def test_an_empty_group_is_named(boundary, words):
    table = np.ones((3, 4))
    straddles = Straddles(table, boundary * table, np.nan * table, ACCURACY)
    assert words in straddles.lines()[0]
    assert np.isnan(straddles.to_dict()["straddle_cost"])


def test_misses_are_placed_by_the_boundary():
    boundary, wrong = np.array([[0, 2, 2, 2, 3.0]]), np.array([[1, 1, 2, np.nan, 3]])
    found = Straddles(np.isnan(wrong) * 1.0, boundary, wrong, ACCURACY).to_dict()
    assert found["first_wrong"] == {"before": 1, "at": 2, "after": 0}


@pytest.mark.parametrize(
    "geometry", [Geometry(4, 4), Geometry(8, 4, 1), Geometry(5, 3, 2)], ids=str
)
def test_what_one_window_holds_is_counted(geometry):
    for position in range(20):
        holding = [e for e in range(20) if geometry.holds(e, position)]
        most = max(sum(geometry.holds(e, position + k) for k in range(9)) for e in holding)
        assert geometry.held_from(position) == most
