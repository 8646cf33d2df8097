"""Answers from one haystack are not independent, and every figure allows for that."""

import numpy as np
import pytest
from scipy import stats

import interp
from interp.results.query import QueryMap
from interp.runner.controls import _looks
from interp.stats.contrast import contrasts
from interp.stats.effects import paired_effects, unevenness_p
from interp.stats.fit import fit_shift
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.position import net_of_position
from interp.stats.profile import paired_profile
from interp.stats.resampling import interval
from interp.stats.seeds import over_seeds
from interp.stats.specialize import judge_heads
from interp.stats.straddling import straddling
from tests.helpers.simulation import gate

WAVE = np.repeat([0.5, -0.5], 4)
EIGHT = [32] * 8
SIZES = {"8": EIGHT, "16": [32] * 16, "32": [32] * 32, "unequal": [4, 8, 8, 16, 32, 32, 64, 92]}


def units(sizes):
    return Haystacks.of(np.repeat(range(len(sizes)), sizes))


def hits(rng, accuracy, sizes):
    """From each haystack's accuracy, [haystack, ...]."""
    each = np.repeat(accuracy, sizes, axis=0)
    return (rng.random(each.shape) < each).astype(float)


def asked(rng, sizes, gap, varies=0.15, luck=0.05):
    """A haystack has a gap of its own, and each of its passes has its luck."""
    own = gap + varies * rng.normal(size=(len(sizes), 1))
    return hits(rng, 0.5 + own * WAVE + luck * rng.normal(size=(len(sizes), 8)), sizes)


def profiles(sizes, runs, *effects, haystacks=None):
    rng, haystacks = np.random.default_rng(0), units(sizes) if haystacks is None else haystacks
    return [paired_profile(asked(rng, sizes, *effects), True, None, haystacks) for _ in range(runs)]


def covers(ci, truth):
    ci = np.asarray(ci)
    return np.mean((ci[..., 0] <= truth) & (truth <= ci[..., 1]))


def audit(correct, sizes, limit=0.1):
    haystacks = np.repeat(np.cumsum([0, *sizes[:-1]]), sizes).tolist() if sizes else ()
    return gate(correct, limit, haystacks=haystacks, ending="stop")


def test_equal_haystacks_give_students_interval_and_test_of_their_means():
    rng = np.random.default_rng(0)
    means = rng.normal(1, size=(8, 1))
    table = np.repeat(means, 32, axis=0) + rng.normal(size=(256, 1))
    test = stats.ttest_1samp(table.reshape(8, 32).mean(axis=1), 0)
    assert units(EIGHT).p_values(table) == pytest.approx(test.pvalue)
    found = interval(units(EIGHT).bootstrap_means(table))[0]
    assert found == pytest.approx(test.confidence_interval(), abs=0.05 * np.ptp(found))


def test_the_order_of_examples_does_not_matter():
    rng = np.random.default_rng(0)
    table, order = asked(rng, EIGHT, 0.2), rng.permutation(256)
    mixed = Haystacks.of(units(EIGHT).each[order])
    one, other = (
        paired_profile(x, True, None, by)
        for x, by in [(table, units(EIGHT)), (table[order], mixed)]
    )
    assert one.ci == pytest.approx(other.ci)
    assert one.gap_ci == pytest.approx(other.gap_ci)


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
def test_a_profiles_intervals_cover_where_haystacks_have_gaps_of_their_own(name):
    found = profiles(SIZES[name], 150, 0.3)
    assert covers([x.ci for x in found], 0.5 + 0.3 * WAVE) >= 0.93
    assert covers([x.gap_ci for x in found], 0.3) >= 0.93
    assert np.mean([x.gap_bound >= 0.3 for x in found]) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize("effects", [(0.15, 0.05), (0, 0.1)], ids=["own gaps", "luck"])
def test_what_haystacks_do_by_chance_is_no_gap_and_no_period(name, effects):
    found = profiles(SIZES[name], 100, 0, *effects)
    # More than 10 in 100 has a chance of 1% at the level of 5%.
    assert sum(x.p_value <= 0.05 for x in found) <= 10
    assert sum(x.period is not None for x in found) <= 10


def test_examples_as_units_would_find_false_gaps():
    wrong, right = (profiles([64] * 8, 20, 0, 0.2, haystacks=x) for x in (UNSHARED, None))
    assert sum(x.p_value <= 0.05 for x in wrong) >= 8
    assert sum(x.p_value <= 0.05 for x in right) <= 3


def test_a_gap_still_shows_where_haystacks_do_not_differ():
    assert sum(x.p_value <= 0.05 and x.period == 8 for x in profiles(EIGHT, 10, 0.2, 0, 0)) >= 9


def test_eight_haystacks_can_survive_the_correction_for_many_heads():
    rng, accuracy = np.random.default_rng(0), np.full((8, 32, 8), 0.8)
    accuracy[:, 0, 2] = 0.2
    accuracy[:, 1:] += 0.1 * rng.normal(size=(8, 31, 8))
    changes = hits(rng, accuracy, EIGHT) - hits(rng, np.full((8, 1, 8), 0.8), EIGHT)
    effects = paired_effects(changes, True, units(EIGHT))
    assert np.argwhere(effects.significant).tolist() == [[0, 2]]
    assert paired_effects(changes, True).significant.sum() > 1


@pytest.mark.parametrize("name", ["8", "unequal"])
def test_the_intervals_of_changes_cover(name):
    rng, sizes = np.random.default_rng(0), SIZES[name]
    clean, edited = (hits(rng, x, sizes) for x in rng.normal(0.6, 0.1, (2, 8, 200, 8)))
    assert covers(paired_effects(edited - clean, True, units(sizes)).change_ci, 0) >= 0.93


def test_what_one_haystack_does_is_no_finding():
    table, by = np.ones((256, 8)), units(EIGHT)
    table[:32, 2::4] = 0
    positions = np.tile(np.arange(8.0), (256, 1))
    for haystacks, finds in [(UNSHARED, True), (by, False)]:
        assert paired_effects(table[:, None] - 1, True, haystacks).detected[0] == finds
        assert (unevenness_p(table, haystacks) <= 0.05) == finds
        assert (net_of_position(4, table, positions, 0, haystacks) == 4) == finds
        assert (
            straddling(table, np.tile(np.arange(8) % 4 == 2, (256, 1)), True, haystacks).ci[2, 0]
            > 0
        ) == finds
        pair = np.stack([np.ones((256, 8)), table], axis=1)
        assert (contrasts(pair, True, haystacks)[1][1, 0, 1] < 0) == finds
        fit = fit_shift(np.ones((256, 8)), table, 1, np.ones(8, bool), True, haystacks)
        assert (fit.error_ci[0] > 0) == finds
        assert (over_seeds(np.stack([table] * 3, axis=1), True, haystacks)[1][0, 1] < 1) == finds


def test_one_haystack_does_not_make_the_querys_phase_matter():
    table = np.ones((1024, 4))
    table[:128:4] = 0
    assert QueryMap(table).to_dict()["p_value"] <= 0.05
    found = QueryMap(table, units([128] * 8)).to_dict()
    assert found["p_value"] > 0.05
    assert found["ci"][0, 0, 0] < 0.7


def test_a_specialist_is_confirmed_on_other_haystacks():
    rng, solved = np.random.default_rng(0), np.ones((256, 8), bool)
    rates = np.full((2, 8, 8), 0.05)
    rates[0, :, 2], rates[1, :2, 5] = 0.7, 0.9
    broken = [hits(rng, x, EIGHT) > 0 for x in rates]
    assert [x.confirmed for x in judge_heads(solved, broken)] == [True, True]
    everywhere, in_two = judge_heads(solved, broken, units(EIGHT))
    assert (everywhere.confirmed, everywhere.phases, in_two.confirmed) == (True, (2,), False)
    assert everywhere.p_value <= 0.05 < in_two.p_value


def test_a_gate_on_few_documents_speaks_of_them_only():
    correct = hits(np.random.default_rng(0), np.full((2, 8), 0.97), [100, 200])
    few, alone = audit(correct, [100, 200]), audit(correct, [])
    assert few.passed
    assert few.to_dict()["gap_ci"] == alone.to_dict()["gap_ci"]
    assert few.to_dict()["haystacks"] == 2
    assert "haystacks" not in alone.to_dict()
    assert "these 2 documents only" in few.warnings()[0]
    assert "on these 2 document" in str(few).split("Passed")[1]
    assert "100 to 200 questions" in str(few)


def test_a_gate_on_documents_that_differ_asks_for_more_of_them():
    block = np.ones((8, 50, 8))
    block[np.arange(8), :20, np.arange(8)] = 0
    correct = block.reshape(-1, 8)
    assert audit(correct, []).passed
    found = audit(correct, [50] * 8)
    assert found.verdict == "inconclusive"
    assert f"{found.documents_needed} more document(s)" in str(found)
    times = 1 + -(-found.documents_needed // 8)
    assert audit(np.tile(correct, (times, 1)), [50] * 8 * times).passed


@pytest.mark.parametrize(
    ("sizes", "looks"), [([32] * 16, [256, 512]), ([32] * 2, [64]), ([2] * 64, [32, 128])]
)
def test_each_look_of_the_control_has_enough_haystacks(sizes, looks):
    assert _looks(audit(np.ones((sum(sizes), 8)), sizes).manifest) == looks


def test_a_plan_gives_at_least_eight_whole_haystacks():
    assert interp.plan_examples(0.9, questions=32) == 8 * 32
    planned = [interp.plan_examples(0.1, questions=32, correlation=x) for x in (0, 0.02, 0.1)]
    assert interp.plan_examples(0.1) < planned[0] < planned[1] < planned[2]
    assert not any(x % 32 for x in planned)


@pytest.mark.slow
def test_the_planned_haystacks_detect_the_gap_and_half_as_many_do_not():
    rng, mean = np.random.default_rng(0), np.array([0.6, 0.4, 0.5, 0.5])

    def power(count):
        sizes = [32] * count
        own = mean + np.sqrt(0.1 * 0.25) * rng.normal(size=(100, count, 4))
        found = (paired_profile(hits(rng, x, sizes), True, None, units(sizes)) for x in own)
        return np.mean([x.p_value <= 0.05 for x in found])

    planned = interp.plan_examples(0.2, modulus=4, questions=32, correlation=0.1) // 32
    assert power(planned // 2) < 0.7 < 0.75 < power(planned)


@pytest.mark.parametrize("first", [0, 1])
def test_a_few_examples_cannot_show_that_two_flat_models_have_equal_gaps(first):
    tables = np.tile(np.array([first, 1 - first], float)[:, None], (8, 1, 4))
    spans = contrasts(tables, proportion=True)[1]
    bound = stats.binomtest(0, 8).proportion_ci(method="wilson").high
    assert spans[:, -1] == pytest.approx(np.array([[0, 0], [-bound, bound]]))
