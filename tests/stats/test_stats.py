import re

import numpy as np
import pytest
from scipy import stats

from interp.common.units import ACCURACY
from interp.results.edits import describe_effect
from interp.stats.contrast import contrasts
from interp.stats.effects import holm, paired_effects
from interp.stats.profile import paired_profile, wilson
from interp.stats.specialize import judge_heads
from tests.helpers.simulation import simulate


def test_wilson_matches_newcombes_worked_examples():
    expected = [[0.2553, 0.3662], [0.0624, 0.1605], [0, 0.1611]]
    assert wilson([81, 15, 0], [263, 148, 20]) == pytest.approx(np.array(expected), abs=1e-4)


def test_the_gap_agrees_with_scipy():
    table = simulate([0.5, 0.55, 0.62, 0.5], 150)
    profile = paired_profile(table, proportion=True)

    def gap(*phases, axis):
        return np.ptp([phase.mean(axis=axis) for phase in phases], axis=0)

    seeded = {"n_resamples": 4000, "rng": np.random.default_rng(1)}
    errors = (table - table.mean(axis=0)).T
    boot = stats.bootstrap(errors, gap, paired=True, method="percentile", **seeded)
    margin = np.quantile(boot.bootstrap_distribution, 0.95)
    test = stats.permutation_test(
        table.T, gap, permutation_type="samples", alternative="greater", **seeded
    )
    assert profile.gap_ci == pytest.approx(
        [max(0, profile.gap - margin), profile.gap + margin], abs=0.012
    )
    assert 0.01 < test.pvalue < 0.9
    assert profile.p_value == pytest.approx(test.pvalue, abs=0.03)
    assert profile.null_gap == pytest.approx(np.quantile(test.null_distribution, 0.95), abs=0.01)


@pytest.mark.parametrize("period", [2, 3, 4, 6, 8, 12, 24])
def test_one_weak_phase_in_each_period_gives_that_period(period):
    accuracy = np.where(np.arange(24) % period == period - 1, 0.3, 0.8)
    assert paired_profile(simulate(accuracy, 150), True).period == period


def test_waves_of_two_and_three_give_six():
    phase = np.arange(24)
    accuracy = 0.4 + 0.2 * (phase % 2) + 0.2 * (phase % 3 == 0)
    assert paired_profile(simulate(accuracy, 150), True).period == 6


@pytest.mark.usefixtures("fewer_draws")
@pytest.mark.parametrize(
    ("modulus", "accuracy", "spread"), [(24, 0.5, 1), (8, 0.9, 0), (12, 0.3, 2)]
)
def test_flat_data_shows_a_period_in_at_most_one_run_in_twenty(modulus, accuracy, spread):
    runs = [simulate([accuracy] * modulus, 40, seed, spread) for seed in range(300)]
    profiles = [paired_profile(table, proportion=False) for table in runs]
    most = stats.binom.ppf(0.99, 300, 0.05)
    assert sum(profile.period is not None for profile in profiles) <= most
    assert sum(profile.p_value <= 0.05 for profile in profiles) <= most


@pytest.mark.parametrize("table", [np.ones((5, 8)), np.zeros((1, 8)), np.full((9, 24), -0.1)])
def test_a_constant_table_has_no_gap_and_no_period(table):
    profile = paired_profile(table, proportion=False)
    assert (profile.gap, profile.p_value, profile.period) == (0, 1, None)


def test_holm_on_a_worked_example():
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_paired_tests_agree_with_scipy():
    flips = np.array([-1.0] * 12 + [1.0] * 2 + [0.0] * 30)[:, None, None]
    # The one cell and the mean over phases make a family of two.
    assert paired_effects(flips, True).p_value == pytest.approx(2 * stats.binomtest(2, 14).pvalue)
    noise = np.random.default_rng(0).normal(0.6, size=(30, 1, 1))
    expected = 2 * stats.binomtest(int((noise > 0).sum()), 30).pvalue
    assert paired_effects(noise, False).p_value == pytest.approx(expected)


@pytest.mark.usefixtures("fewer_draws")
def test_many_idle_heads_rarely_yield_a_finding_and_intervals_cover():
    rng = np.random.default_rng(0)
    draws = (rng.choice([-1.0, 0, 1], (60, 20, 8), p=[0.2, 0.6, 0.2]) for _ in range(100))
    runs = [paired_effects(differences, True) for differences in draws]
    assert sum(effects.detected.any() for effects in runs) <= 10
    covered = [(e.change_ci[..., 0] <= 0) & (e.change_ci[..., 1] >= 0) for e in runs]
    assert 0.93 < np.mean(covered) < 0.98


def sentence(differences):
    effects = paired_effects(differences[:, None], True)
    return describe_effect("It", effects, 0, differences, ACCURACY)


def figures(words):
    return [*map(float, re.findall(r"\d+(?:\.\d+)?", words))]


def test_the_sentence_says_what_the_changes_show():
    none = np.zeros((100, 4))
    assert "no detectable effect" in sentence(none)
    assert figures(sentence(none)) == [2.9]
    local = none.copy()
    local[:60, 2], local[:30, 0], local[:20, 1] = -1, -1, 1
    assert [*map(figures, sentence(local).split("gains"))] == [[60, 2, 30, 0], [20, 1]]
    even = none.copy()
    even[:40] = -1
    assert (figures(sentence(even)), "no detectable difference" in sentence(even)) == ([40], True)
    even[:90, 3] = -1
    assert figures(sentence(even)) == [52.5, 3, 90]


def specialization_data(seed, rates):
    """Clean accuracy is very uneven, and some examples break more easily than others."""
    solved = simulate([0.95, 0.3, 0.9, 0.01, 0.6, 0.95], 120, seed) > 0
    return solved, [
        simulate(rate, 120, 1000 * (head + 1) + seed) > 0 for head, rate in enumerate(rates)
    ]


def test_a_specialist_is_confirmed_at_its_own_phases():
    sharp, even = judge_heads(
        *specialization_data(0, [[0.02, 0.9, 0.8, 0.5, 0.02, 0.02], [0.5] * 6])
    )
    assert (sharp.phases, sharp.confirmed, even.confirmed) == ((1, 2), True, False)
    assert sharp.index > 0.4 > sharp.null_index
    assert np.isnan(sharp.rate).tolist() == [False, False, False, True, False, False]


def test_an_uneven_profile_alone_makes_no_specialist():
    verdicts = [
        v for seed in range(10) for v in judge_heads(*specialization_data(seed, [[0.4] * 6] * 6))
    ]
    assert sum(v.p_value <= 0.05 for v in verdicts) <= stats.binom.ppf(0.99, 60, 0.05)
    assert sum(v.confirmed for v in verdicts) <= 1


def test_contrasts_are_of_the_mean_the_worst_phase_and_the_gap():
    tables = np.tile([[0.0, 1, 2], [3, 5, 10]], (4, 1, 1))
    assert contrasts(tables, proportion=False)[0].tolist() == [[0, 0, 0], [5, 3, 5]]
