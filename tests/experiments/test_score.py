"""Results from elsewhere, and planning."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import interp
from interp.checkpoints.locate import ARTIFACTS
from interp.stats import resampling
from interp.stats.profile import counted_profile, paired_profile
from tests.helpers.simulation import simulate

PUBLISHED = ARTIFACTS / "published" / "deepseek_128k.csv"


def profile(folder, text, encoding="utf-8", name="rows.csv", **options):
    (folder / name).write_bytes(text.encode(encoding))
    return interp.score_file(folder / name, **options).to_dict()["models"]["all"]


@pytest.mark.slow
def test_the_published_gaps_and_periods_come_out_without_torch(tmp_path):
    script = "import sys, interp.score; interp.score.main(sys.argv[1:])"
    script += "; assert 'torch' not in sys.modules"
    arguments = [sys.executable, "-c", script, PUBLISHED, "--json", "--out", tmp_path]
    summary = json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout)
    models = summary["models"].values()
    assert [round(100 * each["gap"], 2) for each in models] == [40.23, 19.14, 34.77, 14.84, 6.09]
    assert [each["period"] for each in models] == [4, 4, 4, 4, 2]
    saved = interp.load_result(tmp_path)
    assert saved.to_dict() == summary
    assert int(saved.to_xarray().total.sum()) == pd.read_csv(PUBLISHED).total.sum()


def test_our_own_rows_score_as_they_were_measured(tmp_path):
    measured = interp.measure_phases("reference", examples=20, progress=False)
    text = measured.rows[["example", "position", "correct"]].to_csv(index=False)
    scored, expected = profile(tmp_path, text, modulus=8), measured.to_dict()
    for name in ("n", "accuracy", "ci", "gap_ci", "p_value", "period", "gap_bound"):
        assert np.allclose(scored[name], expected[name]), name


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("position,correct,total\n0,2,3\n1,0,1\n", "utf-8"),
        ("position,correct\n0,1\n0,1\n0,0\n1,0\n", "utf-8-sig"),
        (
            "Run of 3 März\r\n\r\n Position ;CORRECT;note\r\n"
            "0;Yes;ä\r\n0;TRUE;\r\n;;\r\n0;no\r\n1,0;0,0;x",
            "cp1252",
        ),
        ("sep=\t\ncorrect\tposition\ntrue\t0\ntrue\t0\nfalse\t0\nfalse\t1\n", "utf-16"),
        ("example,position,correct\na,0,1\nb,0,1\nc,0,0\nd,1,0\n", "utf-8"),
        (
            '{"position": 0, "correct": 2, "total": 3.0}\n\n'
            '{"Total": 1, "position": "1", "correct": 0}',
            "utf-8",
        ),
    ],
)
def test_every_spelling_of_the_same_results_reads_alike(tmp_path, text, encoding):
    found = profile(tmp_path, text, encoding)
    assert (found["n"], found["accuracy"]) == ([3, 1], [2 / 3, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("position,correct,total\n0,1,2\n\n1,3,2\n", "line 4: correct is 3, above its total of 2"),
        ("Title\nposition,right\n0,1\n", "line 2: no column 'correct'"),
        ("position,correct,total\n0,1,2\n1,1,2\n0,1,2\n", r"line 4: repeats line 2 \(position 0\)"),
        ("model,example,position,correct\na,1,0,1\nb,1,0,1\na,1,0,0\n", "line 4: repeats line 2"),
        ("position,correct\n0,1\n1,2\n", "line 3: correct is '2'"),
        ("position,correct\n0,1\n1,\n", "line 3: correct is missing"),
        ("position,correct\n-1,1\n", "line 2: position is '-1'"),
        ("position;correct\n1.024;1\n", "line 2: position is '1.024'"),
        ("position;correct;total\n0;1;1,000\n", "may or may not mean thousands"),
        ('{"position": 0, "correct": 1}\n{"position": 1}', "line 2: correct is missing"),
        ("position,correct,Correct\n0,1,0\n", "both give the correct"),
        ("position,correct\n0,1\n128,1\n", "give modulus="),
        ("position,correct\n1,1\n2,1\n", "give modulus="),
        ("position,correct\n0,1\n2,1\n", "no prompt has position 1 mod 3"),
        ("position,correct,total\n0,1,2000000000\n", "limit of 900,000,000"),
        ("position,correct\n", "has no rows"),
        ("PK\x03\x04\0\0", "is not text"),
    ],
)
def test_faults_are_named_by_line(tmp_path, text, cause):
    with pytest.raises(interp.InterpError, match=cause):
        profile(tmp_path, text)


def test_raw_positions_are_folded(tmp_path):
    rows = "".join(f"7,{64_000 + at},{int(at % 4 != 1)}\n" for at in range(16))
    found = profile(tmp_path, "example,position,correct\n" + rows, modulus=4)
    assert (found["n"], found["accuracy"]) == ([4] * 4, [1, 0, 1, 1])


def test_two_groups_of_counts_give_fishers_p_value():
    found = counted_profile(np.diag([30.0, 20.0]), np.diag([50.0, 50.0]))
    assert found.p_value == pytest.approx(
        stats.fisher_exact([[30, 20], [20, 30]]).pvalue, abs=0.015
    )


def test_normal_draws_agree_with_real_resampling(monkeypatch):
    rng = np.random.default_rng(0)
    table = 1.0 * (
        rng.random((900, 4)) < rng.uniform(0.2, 0.8, (900, 1)) + np.array([0, 0, 0.03, 0])
    )
    table[rng.random(table.shape) < 0.1] = np.nan
    quick = paired_profile(table, True)
    monkeypatch.setattr(resampling, "NORMAL_FROM", 10**9)
    exact = paired_profile(table, True)
    assert quick.p_value != exact.p_value
    assert quick.p_value == pytest.approx(exact.p_value, abs=0.04)
    for name in ("null_gap", "gap_ci", "gap_bound"):
        assert getattr(quick, name) == pytest.approx(getattr(exact, name), abs=0.004)


def test_the_bound_covers_the_true_gap_and_never_reaches_zero():
    rng = np.random.default_rng(0)
    tables = 1.0 * (rng.random((100, 40, 4)) < [0.55, 0.5, 0.5, 0.45])
    bounds = np.array([paired_profile(table, True).gap_bound for table in tables])
    assert (bounds >= 0.1).mean() >= 0.95
    assert bounds.mean() < 0.45
    assert paired_profile(np.ones((100, 8)), True).gap_bound == pytest.approx(0.03, abs=0.002)


@pytest.mark.parametrize(
    ("gap", "modulus", "accuracy"), [(0.2, 8, 0.5), (0.1, 2, 0.9), (0.3, 4, 0.3)]
)
@pytest.mark.slow
def test_the_planned_examples_detect_the_gap_and_half_as_many_do_not(gap, modulus, accuracy):
    rng, chances = np.random.default_rng(0), np.full(modulus, accuracy)
    chances[:2] += gap / 2, -gap / 2

    def power(n):
        counts = (np.diag(1.0 * rng.binomial(n, chances)) for _ in range(300))
        return np.mean(
            [counted_profile(hits, n * np.eye(modulus)).p_value <= 0.05 for hits in counts]
        )

    planned = interp.plan_examples(gap, modulus=modulus, accuracy=accuracy)
    assert power(planned // 2) < 0.7 < 0.75 < power(planned)


def test_a_spreadsheets_total_row_and_exponents_are_understood(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("model,position,correct,total\na,0E+00,1.5E+01,20\na,1,5,20\nTotal,1,20,40\n")
    models = interp.score_file(path).to_dict()["models"]
    assert {name: each["accuracy"] for name, each in models.items()} == {"a": [0.75, 0.25]}
    path.write_text("position,correct\n1.28E+05,1\n1,0\n")
    with pytest.raises(interp.InterpError, match=r"line 2: .* rounded away"):
        interp.score_file(path, modulus=2)


def scored(tmp_path, text, **how):
    (tmp_path / "rows.txt").write_text(text)
    result = interp.score_file(tmp_path / "rows.txt", **how)
    return result.profiles["all"], str(result)


def test_an_example_named_sum_is_no_total(tmp_path):
    rows = "mul,0,1\nmul,1,1\nmul,2,1\nsum,0,1\nsum,1,1\nsum,2,0\n"
    assert scored(tmp_path, f"example,position,correct\n{rows}")[0].value.tolist() == [1, 1, 0.5]


def test_a_log_with_a_start_record_and_phases_is_read(tmp_path):
    rows = [{"phase": i % 4, "correct": i % 4 != 3, "ms": 9} for i in range(40)]
    text = "\n".join(map(json.dumps, [{"event": "start", "total": 40}, *rows]))
    profile, said = scored(tmp_path, text)
    assert profile.value.tolist() == [1, 1, 1, 0]
    assert "1 record(s) with no outcome were skipped" in said
    assert "'ms'" in said


@pytest.mark.parametrize("name", ["run", "take"])
def test_repeated_runs_keep_their_pairing(tmp_path, name):
    hits = simulate([0.5, 0.7], 40).astype(int)

    def text(runs):
        rows = (f"{e},{p},{hits[e, p]},{r}" for e, p in np.ndindex(40, 2) for r in range(runs))
        return "\n".join([f"example,phase,correct,{name}", *rows])

    once, often = (scored(tmp_path, text(runs), columns={"run": name})[0] for runs in (1, 5))
    assert (often.value.tolist(), often.p_value) == (once.value.tolist(), once.p_value)
    assert often.n.tolist() == [200, 200]
