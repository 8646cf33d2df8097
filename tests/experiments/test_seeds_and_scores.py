"""A design over its seeds, and scores that are any number."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from torch import nn

import interp
from interp.stats.seeds import over_seeds

SEEDS = ["reference", "reference-seed1", "reference-seed2"]


def test_a_designs_gap_is_at_least_as_unsure_as_its_seeds_differ(tmp_path):
    interp.compare_models(SEEDS, as_seeds=True, examples=8, metric="logprob", out=tmp_path)
    result = interp.load_result(tmp_path)
    gaps = [profile.gap for profile in result.profiles.values()]
    student = stats.ttest_1samp(gaps, 0).confidence_interval()
    low, high = result.to_dict()["design"]["gap_ci"]
    assert 0 < low <= student.low < student.high <= high + 1e-9
    assert f"Over 3 seeds, the gap is {np.mean(gaps):.2f}" in str(result)


@pytest.mark.parametrize(("other", "cause"), [("reference", "twice"), ("tied", "not one design")])
def test_seeds_are_different_models_of_one_design(other, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.compare_models(["reference", other], as_seeds=True, examples=1)


def test_with_clear_extremes_and_no_common_noise_the_interval_is_students():
    gaps = np.array([3.0, 4, 6, 7])
    tables = np.tile(gaps[:, None] * [0, 1, 0.5], (20, 1, 1))
    means, spans = over_seeds(tables, proportion=False)
    assert means == pytest.approx([2.5, 0, 5])
    assert spans[2] == pytest.approx(stats.ttest_1samp(gaps, 0).confidence_interval())


def test_wrapped_modules_of_other_shapes_are_no_seeds():
    def wrapped(width):
        return interp.wrap(nn.Sequential(nn.Embedding(129, width), nn.Linear(width, 129)), stride=8)

    how = {"as_seeds": True, "examples": 2, "progress": False}
    assert interp.compare_models([wrapped(4), wrapped(4)], **how).design["seeds"] == 2
    with pytest.raises(interp.InterpError, match="not one design"):
        interp.compare_models([wrapped(4), wrapped(5)], **how)


def test_a_seed_that_is_averaged_over_shifts_is_another_design():
    how = {"examples": 1, "progress": False}
    plain = interp.measure_phases(SEEDS[0], **how)
    averaged = interp.measure_phases(SEEDS[1], average=2, **how)
    with pytest.raises(interp.InterpError, match="not one design"):
        interp.compare_models([plain, averaged], as_seeds=True)


def scores(seed, wave, paired, scale=1.0, examples=40):
    rng = np.random.default_rng(seed)
    example, position = np.divmod(np.arange(8 * examples), 8)
    own = rng.normal(size=examples)[example] if paired else 0
    score = scale * (own + rng.normal(size=len(example)) + wave * (position % 4 == 3) - 5)
    table = pd.DataFrame({"position": position, "score": score})
    return table.assign(example=example) if paired else table


@pytest.mark.parametrize("paired", [True, False])
def test_numeric_scores_have_few_false_findings_in_any_unit(paired):
    flat = [interp.score_file(scores(seed, 0, paired)).profiles["all"] for seed in range(60)]
    assert sum(profile.p_value <= 0.05 for profile in flat) <= 7
    covered = [(x.ci[:, 0] < -5) & (x.ci[:, 1] > -5) for x in flat]
    assert 0.9 <= np.mean(covered) <= 0.99
    for scale in (1e-5, 1, 1e5):
        assert interp.score_file(scores(0, 1.5, paired, scale)).profiles["all"].period == 4


def test_a_frame_a_file_and_a_saved_result_agree(tmp_path):
    table = scores(0, 1, True, 1e-3).rename(columns={"score": "loss"})
    table.to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    interp.score_file(tmp_path / "rows.csv", columns={"score": "loss"}, out=tmp_path / "run")
    for result in (
        interp.load_result(tmp_path / "run"),
        interp.score_file(table, columns="score=loss"),
    ):
        assert result.profiles["all"].value == pytest.approx(table.groupby("position").loss.mean())
        assert "Mean -0.00" in str(result)
        assert "Mean -0.00 " not in str(result)


def test_a_score_of_zeros_and_ones_is_an_accuracy():
    table = pd.DataFrame({"phase": [0, 0, 1, 1], "score": [1.0, 0.0, 1.0, 1.0]})
    assert interp.score_file(table).to_dict()["models"]["all"]["accuracy"] == [0.5, 1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"score": ["0.5", "n/a", "1", "2"]}, "row 2: score is 'n/a'"),
        ({"score": ["0.5", "inf", "1", "2"]}, "row 2: score is 'inf'"),
        ({"score": ["−0.5", "", "1", "2"]}, "row 2: score is missing"),
        ({"score": ["−0.5", "x", "1", "2"]}, "row 2: score is 'x'"),
        ({"score": ["1,250", "3", "1", "2"]}, "row 1: score is '1,250'"),
        ({"score": [0.5, 1, 2, 3], "total": 4}, "a score and a total"),
        ({"score": [0.5, 1, 2, 3], "phase": [0, 0, 0, 1]}, "at least 2 rows"),
        ({"correct": [0.5, 1, 0, 1]}, "columns={'score'"),
    ],
)
def test_a_score_that_is_unclear_is_refused(cells, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.score_file(pd.DataFrame({"phase": [0, 0, 1, 1]} | cells))


def test_inspects_c_is_right_and_its_i_wrong():
    table = pd.DataFrame({"phase": [0, 0, 1, 1], "correct": ["C", "C", "C", "I"]})
    assert interp.score_file(table).profiles["all"].value.tolist() == [1, 0.5]
