"""Intervals cover and false findings are rare, on simulated data with a known truth."""

import numpy as np
import pytest

import interp
from benchmarks import periods
from interp.common.units import ACCURACY
from interp.results.measure import profile_lines
from interp.stats.contrast import contrasts
from interp.stats.effects import paired_effects
from interp.stats.fit import fit_shift, r2_interval
from interp.stats.period import repeating_period
from interp.stats.profile import counted_profile, paired_profile
from interp.stats.seeds import over_seeds
from interp.stats.straddling import straddling
from interp.stats.threshold import examples_to_decide, gap_at_worst
from tests.helpers.simulation import simulate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fewer_draws")]
RUNS = range(200)
PROFILES = {
    "flat": np.full(8, 0.8),
    "graded": np.linspace(0.7, 0.8, 8),
    "square": np.repeat([0.6, 0.8], 4),
    "long square": np.tile(np.repeat([0.3, 0.9], 4), 3),
}


@pytest.mark.parametrize("examples", [16, 100])
@pytest.mark.parametrize("name", PROFILES)
def test_the_interval_covers_the_gap(name, examples):
    truth = PROFILES[name]
    found = [paired_profile(simulate(truth, examples, seed), True).gap_ci for seed in RUNS]
    assert np.mean([low <= np.ptp(truth) <= high for low, high in found]) >= 0.93


def test_a_real_gap_is_told_from_zero():
    found = [paired_profile(simulate(PROFILES["square"], 200, s), True) for s in range(20)]
    assert all(0 < profile.gap_ci[0] < profile.gap_ci[1] < 0.45 for profile in found)


def test_repeated_runs_of_a_prompt_are_not_new_evidence():
    hits = simulate(PROFILES["flat"], 30)
    once, often = (counted_profile(n * hits, np.full(hits.shape, n)) for n in (1, 20))
    assert np.ptp(often.gap_ci) > 0.8 * np.ptp(once.gap_ci)
    assert np.ptp(often.ci, axis=1).mean() > 0.8 * np.ptp(once.ci, axis=1).mean()


def skewed(seed, examples, centre):
    """Mostly small changes, and now and then a large loss."""
    return centre - np.random.default_rng(seed).lognormal(-2, 2, (examples, 12, 8))


@pytest.mark.parametrize("examples", [32, 100])
@pytest.mark.parametrize("centre", [np.exp(-2), 1], ids=["median", "mean"])
def test_skewed_log_probabilities_rarely_yield_a_finding(examples, centre):
    found = [paired_effects(skewed(s, examples, centre), False) for s in range(100)]
    if centre < 1:  # The stated null: an example is as likely to gain as to lose.
        assert np.mean([effects.detected.any() for effects in found]) <= 0.07
    else:
        covered = [(e.change_ci[..., 0] <= 0) & (e.change_ci[..., 1] >= 0) for e in found]
        assert np.mean(covered) >= 0.93


def test_a_skewed_loss_is_found():
    assert paired_effects(skewed(0, 32, 0), False).detected.all()


def audited(seed, modulus, logit):
    """Each item starts at a position of its own, and is shifted a token at a time."""
    rng = np.random.default_rng(seed)
    starts = rng.choice([40, 40, 40, 41, 43], (100, 1))
    shifts = (np.arange(modulus) - starts) % modulus
    latent = logit(shifts, rng) + rng.normal(size=(100, 1))
    return paired_profile((latent > 0).astype(float), True, starts + shifts)


TRENDS = {
    "trend": lambda shifts, rng: 0.15 * (shifts - shifts.mean()) + rng.logistic(size=shifts.shape),
    "one flip": lambda shifts, rng: 0.1 * (shifts - shifts.mean()) * rng.choice([-1, 1], (100, 1)),
}


@pytest.mark.parametrize("modulus", [8, 24])
@pytest.mark.parametrize("name", TRENDS)
def test_a_trend_in_an_audit_is_not_a_period(name, modulus):
    assert np.mean([audited(s, modulus, TRENDS[name]).period is not None for s in RUNS]) <= 0.07


KINDS = [periods.needles, periods.audit, periods.score]


@pytest.mark.parametrize("kind", KINDS)
def test_smooth_truths_rarely_get_a_period(kind):
    found = [periods.periods(kind, truth, 8, runs=25) for truth in periods.SMOOTH.values()]
    assert np.mean(np.not_equal(found, None)) <= 0.08


def test_a_ripple_in_distance_rarely_gets_a_period_in_a_needle_suite():
    found = [periods.periods(periods.needles, x, 8, runs=25) for x in periods.RIPPLING.values()]
    assert np.mean(np.not_equal(found, None)) <= 0.08


@pytest.mark.parametrize("kind", KINDS)
def test_a_square_wave_of_20_points_gets_its_period(kind):
    assert np.mean(np.equal(periods.periods(kind, periods.square, 8, runs=50), 4)) >= 0.9


def test_a_period_is_found_beside_a_trend():
    def logit(shifts, rng):
        return TRENDS["trend"](shifts, rng) - 2 * (np.arange(24) % 4 == 3)

    assert np.mean([audited(seed, 24, logit).period == 4 for seed in range(20)]) >= 0.9


def test_a_wave_in_distance_is_not_a_period():
    def period(seed):
        rng = np.random.default_rng(seed)
        positions = 40 + np.arange(8) + 8 * rng.integers(0, 3, (100, 8))
        table = 0.3 * np.sin(positions) + rng.normal(size=(100, 8))
        return paired_profile(table, False, positions).period

    assert np.mean([period(seed) is not None for seed in RUNS]) <= 0.07


def test_a_period_of_2_that_fades_with_position_is_not_taken_for_a_wave_in_distance():
    def found(seed):
        rng = np.random.default_rng(seed)
        positions = 16 + np.arange(24) + 24 * rng.integers(0, 3, (100, 24))
        table = rng.random((100, 24)) < np.where(positions % 2, 0.01, 1 - (positions / 200) ** 2)
        return paired_profile(table.astype(float), True, positions).period

    assert np.mean([found(seed) == 2 for seed in range(20)]) >= 0.9


def test_a_period_whose_height_changes_with_depth_is_kept():
    """Its phases score about 98, 98, 2 and 32%, and the last falls with depth."""
    assert interp.measure_phases("w8s4", modulus=24, examples=200, progress=False).period == 4


def test_a_period_comes_with_the_multiples_that_may_be_true():
    truth = np.tile([0.8, 0.8, 0.8, 0.3, 0.8, 0.8, 0.8, 0.4], 3)
    found = [paired_profile(simulate(truth, 100, seed), True) for seed in range(40)]
    short = [profile for profile in found if profile.period == 4]
    assert len(short) > 10
    assert all(8 in profile.longer_periods for profile in short)
    assert "8, 12, 24 cannot be ruled out" in " ".join(profile_lines(short[0], ACCURACY))


def test_four_examples_give_no_period():
    profile = paired_profile(np.tile([1.0, 0], (4, 4)), True)
    assert profile.period is None
    assert "at least 8 examples" in " ".join(profile_lines(profile, ACCURACY))


@pytest.mark.parametrize("period", [None, 2, 3, 4, 6])
def test_a_filler_period_is_found_on_a_drift(period):
    steps = np.arange(16)
    wave = 0 if period is None else 4 * np.cos(2 * np.pi * steps / period)
    noise = np.random.default_rng(0).normal(size=(100, 16))
    found = [repeating_period(0.5 * steps + wave + each) for each in noise]
    assert np.mean([each == period for each in found]) >= 0.9


def test_the_examples_said_to_be_needed_would_decide():
    table = simulate(PROFILES["flat"], 32)
    needed = examples_to_decide(paired_profile(table, True), table, 0.1, 10**6)
    for count, low, high in ((needed // 3, 0, 0.1), (needed * 3 // 2, 0.8, 1)):
        runs = [paired_profile(simulate(PROFILES["flat"], count, s), True) for s in range(30)]
        assert low <= np.mean([run.gap_ci[1] <= 0.1 for run in runs]) <= high


def test_the_control_has_no_period_on_any_metric(tmp_path):
    how = {"modulus": 24, "out": tmp_path, "progress": False}  # The metrics share their rows.
    for metric in ("accuracy", "logprob", "logit-diff"):
        assert interp.measure_phases("default-control", metric=metric, **how).period is None, metric


HALF, DIP = np.full(8, 0.5), np.array([0.9] * 7 + [0.3])


def summaries(truth):
    return np.array([truth.mean(), truth.min(), np.ptp(truth)])


def coverage(spans, truth):
    """The least, over the figures that have an interval."""
    low, high = np.moveaxis(np.array(spans), -1, 0)
    return np.min(np.mean((low <= truth + 1e-9) & (truth - 1e-9 <= high), axis=0))


@pytest.mark.parametrize("examples", [16, 100])
@pytest.mark.parametrize("alike", [False, True], ids=["own noise", "common noise"])
@pytest.mark.parametrize("truth", [HALF, np.full(8, 0.98), PROFILES["square"], DIP])
def test_the_intervals_over_seeds_cover(truth, alike, examples):
    def spans(run):
        seeds = [simulate(truth, examples, 5 * run + (0 if alike else s)) for s in range(5)]
        return over_seeds(np.stack(seeds, axis=1), True)[1]

    assert coverage([*map(spans, RUNS)], summaries(truth)) >= 0.92


@pytest.mark.parametrize(
    ("first", "other"),
    [(HALF, HALF), (HALF, np.full(8, 0.98)), (DIP, PROFILES["flat"]), (DIP, PROFILES["square"])],
)
def test_the_differences_between_models_are_covered(first, other):
    def spans(run):
        both = [simulate(first, 100, 2 * run), simulate(other, 100, 2 * run + 1)]
        return contrasts(np.stack(both, axis=1), True)[1][1]

    assert coverage([*map(spans, RUNS)], summaries(other) - summaries(first)) >= 0.9


UNEVEN = np.array([0.9, 0.2, 0.6, 0.8, 0.3, 0.7, 0.5, 0.1])


@pytest.mark.parametrize(
    "after", [np.roll(UNEVEN, 1), HALF, UNEVEN], ids=["moves", "dies", "stays"]
)
def test_the_fit_of_a_shift_is_covered(after):
    used, predicted = np.ones(8, bool), np.roll(UNEVEN, 1) - UNEVEN
    runs = [(simulate(UNEVEN, 100, 2 * s), simulate(after, 100, 2 * s + 1)) for s in RUNS]
    fits = [fit_shift(*tables, 1, used, True) for tables in runs]
    slope = predicted @ (after - UNEVEN) / (predicted @ predicted)
    assert coverage([x.slope_ci for x in fits], slope) >= 0.9
    assert coverage([x.error_ci for x in fits], np.abs(after - np.roll(UNEVEN, 1)).max()) >= 0.93
    if slope:
        r2 = np.corrcoef(predicted, after - UNEVEN)[0, 1] ** 2
        assert coverage([r2_interval(*tables, 1, used) for tables in runs[:40]], r2) >= 0.92


@pytest.mark.parametrize(("inside", "across"), [(0.5, 0.5), (0.98, 0.98), (0.8, 0.3)])
def test_the_cost_of_straddling_is_covered(inside, across):
    truth, sides = np.repeat([inside, across], [5, 3]), np.tile(np.arange(8) > 4, (100, 1))
    spans = [straddling(simulate(truth, 100, seed), sides, True).ci for seed in RUNS]
    assert coverage(spans, np.array([inside, across, inside - across])) >= 0.9


@pytest.mark.parametrize("change", [0, 0.3])
def test_a_knockouts_change_in_accuracy_is_covered(change):
    def spans(run):
        after, before = simulate(HALF + change, 32, 2 * run), simulate(HALF, 32, 2 * run + 1)
        return paired_effects((after - before)[:, None], True).change_ci[0]

    assert coverage(np.concatenate([*map(spans, RUNS)]), change) >= 0.93


@pytest.mark.parametrize("items", [45, 100])
def test_a_gap_just_above_the_limit_rarely_passes_though_its_misses_go_unjudged(items):
    truth = np.array([1.0] * 7 + [0.89])
    tables = [simulate(truth, items, seed) for seed in RUNS]
    assert np.mean([gap_at_worst(np.where(x, x, np.nan)) <= 0.1 for x in tables]) <= 0.05
