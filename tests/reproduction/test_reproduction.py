import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import interp
from benchmarks.seeds.runs import runs
from benchmarks.seeds.tables import tables
from interp.checkpoints.locate import ARTIFACTS
from interp.experiments.cycle.result import shift_name
from interp.reproduction.claims import Outcome, _cycling, judge, judge_period
from interp.reproduction.evidence import Evaluation
from interp.reproduction.family import CONTROL, FAMILY, MEMBERS, REFERENCE, WIDE
from interp.reproduction.table import markdown, tally
from interp.reproduction.verdicts import STUDY, Claim, weigh
from interp.training.recipe import read_recipe

ONCE = {"repeats": 1, "progress": False}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reproduce")


@pytest.fixture(scope="module")
def reproduction(folder):
    return interp.reproduce_paper(folder, **ONCE)


@pytest.fixture(scope="module")
def committed():
    saved = json.loads((ARTIFACTS / "results" / "claims.json").read_text())
    return [Claim(**claim) for claim in saved["claims"]]


def test_the_family_differs_only_in_compression_or_seed():
    def rest(name):
        recipe = read_recipe(name).model_dump(exclude={"seed", "notes", "snapshots"})
        if name == "w12s12":  # Its card says why its first stage is larger.
            recipe["stages"][0].update(context=24, queries=20)
        return recipe | {"model": recipe["model"] | {"attention": None, "n_kv_heads": None}}

    assert all(rest(name) == rest(REFERENCE) for name in FAMILY if name not in WIDE)
    assert all(rest(name) == rest(WIDE[0]) for name in WIDE)
    assert all(read_recipe(name).model.layers[0].stride == m.stride for name, m in MEMBERS.items())
    assert sum(path.stat().st_size for path in ARTIFACTS.rglob("*") if path.is_file()) < 30e6


@pytest.mark.slow
def test_a_new_run_gives_the_committed_verdicts(reproduction, committed):
    assert [(c.claim, c.holds, c.evaluations, c.seeds) for c in reproduction.claims] == [
        (c.claim, c.holds, c.evaluations[:1], c.seeds) for c in committed
    ]


def test_the_manual_shows_the_committed_table(committed):
    assert markdown(committed) in (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    assert tally(committed) in " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert {len(claim.evaluations) for claim in committed} == {3}


def test_the_tables_show_every_run_of_the_study():
    saved = json.loads(STUDY.read_text())["runs"]
    assert [(x["family"], x["training"], x["seed"]) for x in saved] == [x[:3] for x in runs()]
    shown = "".join(tables(saved))
    profiles = [" ".join(f"{100 * share:.0f}" for share in x["accuracy"]) for x in saved]
    assert [x for x in profiles if shown.count(f"| {x} |") != profiles.count(x)] == []


@pytest.mark.parametrize(
    ("evaluations", "seeds", "longer", "verdict", "caveat"),
    [
        ("111", "", "", "seen once", ""),
        ("111", "1111", "1111", "seen once", ""),
        ("111", "11111", "11111", "holds", ""),
        ("101", "11111", "", "holds with a caveat", "fails in 1 of 3 evaluation seeds"),
        ("011", "", "", "seen once", "fails in 1 of 3 evaluation seeds"),
        ("111", "101010", "", "holds with a caveat", "fails in 3 of 6 seeds"),
        ("111", "11111", "00", "holds with a caveat", "fails in 2 of 2 seeds trained longer"),
        ("111", "1000", "", "not reproduced", "fails in 3 of 4 seeds"),
        ("000", "11111", "", "not reproduced", "fails in 3 of 3 evaluation seeds"),
    ],
)
def test_a_verdict_weighs_every_seed(evaluations, seeds, longer, verdict, caveat):
    outcomes = [Outcome("A", "theirs", "ours", met == "1") for met in evaluations]
    trained = [(1, met) for met in seeds] + [(3, met) for met in longer]
    study = [{"training": times, "claims": {"A": met == "1"}} for times, met in trained]
    claim = weigh(outcomes, [*study, {"training": 1, "claims": {"B": False}}])
    assert (claim.verdict, "; ".join(claim.caveats)) == (verdict, caveat)
    assert claim[:4] == ("A", "theirs", "ours", verdict.startswith("holds"))


@pytest.mark.parametrize(("name", "recalls"), [("reference", True), ("mean-pooling", False)])
@pytest.mark.slow
def test_the_swap_tells_recall_from_guessing_within_the_window(name, recalls):
    evaluation = Evaluation(examples=120, seed=3)
    profile = evaluation.profile(name, name)
    outcome = judge_period(name, profile, evaluation.swapped(name, name))
    assert profile.period == 8
    assert (outcome.holds, "no recall" not in outcome.ours) == (recalls, recalls)


@pytest.fixture(scope="module")
def cycling():
    return interp.cycle_gates(REFERENCE, [-2, 2], examples=100, progress=False)


@pytest.mark.parametrize(
    ("way", "recall", "holds"),
    [(1, 1, True), (0.1, 1, False), (1, 0, False), (1, 0.2, False)],
    ids=["moved", "a tenth of the way", "dead", "moved and nearly dead"],
)
def test_the_cycling_claims_need_a_living_model_that_moves(cycling, way, recall, holds):
    rows, clean = cycling.rows.copy(), cycling.clean.accuracy
    for shift in cycling.shifts:
        accuracy = recall * (clean + way * (np.roll(clean, shift) - clean))
        accuracy[7] = 0
        shifted = rows[rows.condition == shift_name(shift)]
        hits = shifted.example < 100 * accuracy[shifted.phase]
        rows.loc[shifted.index, "correct"] = hits.astype(rows.correct.dtype)
    evidence = SimpleNamespace(cycling=type(cycling)(cycling.manifest, rows))
    assert [bool(outcome.holds) for outcome in _cycling(evidence)] == [holds, holds]


@pytest.mark.slow
def test_a_rerun_scores_nothing_and_writes_the_same_table(reproduction, folder):
    def shards():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("rows/*.csv")}

    before = shards()
    assert interp.reproduce_paper(folder, **ONCE).claims == reproduction.claims
    assert shards() == before != {}
    written = (folder / "claims.md").read_text(encoding="utf-8")
    assert written.rpartition("\n<!--")[0] == markdown(reproduction.claims)


@pytest.mark.slow
def test_claims_fail_on_evidence_that_does_not_bear_them_out(reproduction):
    evidence, options = reproduction.evidence, {"examples": 8, "progress": False}
    control, reference = evidence.profiles[CONTROL], evidence.profiles[REFERENCE]
    contrary = replace(
        evidence,
        profiles=dict.fromkeys(FAMILY, control) | {CONTROL: reference},
        in_sequence=control,
        specialization=dict.fromkeys(FAMILY, evidence.specialization[REFERENCE]),
        gates=evidence.gates_at_start,
        cycling=interp.cycle_gates(f"{REFERENCE}/step-0", **options),
        theory=interp.train_idealised(runs=4, steps=2, progress=False),
    )
    assert [claim.claim for claim in judge(contrary) if claim.holds] == []


@pytest.mark.slow
def test_retraining_measures_the_new_models(tmp_path, monkeypatch):
    def briefly(name, out, **options):
        stages = [{"steps": 2, "context": 8, "batch": 2}]
        changes = {"stages": stages, "snapshots": [0], "suite": {"records": 4, "length": 60}}
        interp.train_model({"base": name, **changes}, out, **options)

    monkeypatch.setattr("interp.training.many.train_model", briefly)
    result = interp.reproduce_paper(tmp_path, retrain=True, examples=2, **ONCE)
    assert sorted(path.name for path in (tmp_path / "models").iterdir()) == sorted(FAMILY)
    assert max(profile.mean for profile in result.evidence.profiles.values()) < 0.3
    assert "**not reproduced**" in (tmp_path / "claims.md").read_text(encoding="utf-8")


def test_the_published_counts_give_the_published_gaps():
    published = interp.published_results()
    assert published.table().gap.tolist() == [40.23, 19.14, 34.77, 14.84, 6.09]
    assert "not measured here" in published._repr_html_()
    assert len(published.plot().axes) == 5
