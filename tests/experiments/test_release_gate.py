"""An audit passes its limit only on evidence."""

import numpy as np
import pytest
from scipy.stats import binomtest

from interp.experiments.audit.loss import Loss
from interp.stats.haystacks import Haystacks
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


def loss_gate(correct, dense, limit=0.1, gap=None, **more):
    audit = gate(correct, gap, correct_dense=dense.ravel(), **more)
    audit.loss_limit = limit
    return audit


def test_an_even_loss_has_no_gap_and_fails_on_the_mean():
    dense = np.ones((200, 8))
    correct = dense * (np.arange(200)[:, None] % 2)
    assert gate(correct).passed
    audit = loss_gate(correct, dense, gap=0.1)
    assert (audit.verdict, audit.loss) == ("failed", 0.5)
    assert [x in str(audit) for x in ("Passed: the gap", "FAILED: the loss")] == [True, True]
    assert loss_gate(correct, dense, 0.6, gap=0.1).passed
    assert "FAILED: the loss of 100" in str(loss_gate(0 * dense, dense))


def test_a_small_loss_does_not_hide_a_gap():
    dense = np.ones((200, 16))
    correct = dense * (np.arange(16) > 0)
    assert [loss_gate(correct, dense, gap=x).passed for x in (None, 0.1)] == [True, False]


@pytest.mark.parametrize("items", [3, 12])
def test_no_loss_passes_only_with_the_items_that_it_asks_for(items):
    audit = loss_gate(*np.ones((2, items, 8)))
    assert (audit.verdict, audit.passed) == ("inconclusive", False)
    assert loss_gate(*np.ones((2, items + audit.items_needed, 8))).passed


def test_a_dense_model_that_is_never_right_could_show_no_loss():
    assert loss_gate(*np.zeros((2, 100, 8))).verdict == "failed"


@pytest.mark.parametrize("items", [20, 40, 100])
@pytest.mark.parametrize("together", [1, 5])
def test_a_loss_at_the_limit_seldom_passes(items, together):
    """Items are lost at all their phases, and those of one document together."""
    rng, dense = np.random.default_rng(0), np.ones((items * together, 2))
    documents = Haystacks.of(np.arange(len(dense)) // together * together if together > 1 else ())
    lost = (np.repeat(rng.random(items) < 0.1, together) for _ in range(300))
    spans = np.array([Loss(dense, dense * ~x[:, None], documents).ci for x in lost])
    assert (spans[:, 1] < 0.1).mean() <= 0.04
    assert (spans[:, 0] > 0.1).mean() <= 0.04


def test_on_hits_and_misses_the_top_of_the_loss_is_near_the_exact_one():
    dense = np.ones((200, 4))
    loss = Loss(dense, dense * (np.arange(200)[:, None] >= 30), Haystacks.of(()))
    assert loss.ci[1] == pytest.approx(binomtest(30, 200).proportion_ci().high, abs=0.003)
