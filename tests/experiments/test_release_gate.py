"""An audit passes its limit only on evidence."""

import numpy as np
import pytest

from tests.helpers.simulation import gate


@pytest.mark.parametrize("items", [1, 3, 20])
def test_few_items_fail_and_the_number_asked_for_passes(items):
    audit = gate(np.ones((items, 8)))
    assert (audit.verdict, audit.passed) == ("inconclusive", False)
    assert f"{audit.items_needed:,} more item(s)" in str(audit)
    assert gate(np.ones((items + audit.items_needed, 8))).passed


def test_copies_of_an_item_count_once():
    assert gate(np.ones((60, 8))).passed
    assert not gate(np.ones((60, 8)), about={"copies": [*range(3, 60)]}).passed


def test_a_phase_that_was_hardly_judged_fails_whatever_is_let_through():
    correct = np.ones((60, 16))
    correct[30:, 7] = np.nan
    audit = gate(correct)
    audit.inconclusive = "pass"
    assert not audit.passed
    assert "50% of the replies at phase 7" in str(audit)


@pytest.mark.parametrize(("limit", "passed"), [(0.05, False), (0.15, True)])
def test_unjudged_replies_may_be_the_wrong_ones(limit, passed):
    correct = np.ones((400, 8))
    correct[:32, 3] = np.nan
    audit = gate(correct, limit)
    assert audit.to_dict()["gap_ci"][1] < 0.02
    assert (audit.passed, "unjudged" in str(audit)) == (passed, not passed)


def test_an_item_that_is_never_judged_hides_no_gap():
    correct = np.ones((400, 8))
    correct[:32] = np.nan
    assert gate(correct, 0.05).passed


def test_items_without_a_fact_cannot_average_their_weak_phases_away():
    correct = np.tile(1 - np.eye(8), (100, 1))
    assert gate(correct).passed
    assert "fact column" in str(lost := gate(correct, unlocated=800))
    assert not lost.passed
    assert gate(np.ones((60, 8)), unlocated=60).passed


def test_a_model_that_scores_under_the_limit_could_show_no_gap():
    correct = np.repeat(np.arange(500)[:, None] < 40, 8, axis=1).astype(float)
    assert (gate(correct, 0.1).passed, gate(correct, 0.05).passed) == (False, True)


@pytest.mark.parametrize(("modulus", "passed"), [(4, False), (12, False), (8, True), (16, True)])
def test_the_phases_must_cover_a_known_stride(modulus, passed):
    assert gate(np.ones((100, modulus)), stride=8).passed == passed


@pytest.mark.parametrize("touched", [0, 1])
def test_a_scheme_must_be_able_to_affect_the_answers(touched):
    assert gate(np.ones((60, 8)), touched=touched).passed == touched
