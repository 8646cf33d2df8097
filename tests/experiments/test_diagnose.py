"""A diagnosis, on models whose fault is known."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.common.advice import as_flags
from tests.experiments.test_eviction import CODES, OWN, tiny
from tests.helpers import planted
from tests.helpers.planted import SUITE
from tests.helpers.servers import Engine, serving

QUIET = {"progress": False}
SMALL = {"examples": 24, **QUIET}


def remedy(diagnosis, kind):
    (found,) = (x for x in diagnosis.remedies if x.kind == kind)
    return found


def assert_brief(diagnosis):
    with as_flags():
        assert len(str(diagnosis).splitlines()) <= 30
    assert "--" not in str(diagnosis)


def assert_commands_make_the_steps(diagnosis, command):
    for name, step in diagnosis.parts.items():
        _, _, module, *flags = shlex.split(step.command)
        done = command(module.removeprefix("interp."), *flags, "--out", f"again/{name}")
        assert done.code == 0, done.err
        again = interp.load_result(f"again/{name}")
        assert not again.manifest.identity.differences(step.manifest.identity)
        assert again.to_xarray().equals(step.to_xarray())


@pytest.fixture(scope="module")
def two_heads():
    return interp.diagnose_model(planted.lab_circuit(), **SUITE)


def test_it_finds_planted_heads_and_the_boundary(two_heads):
    assert two_heads.weak_phases == [1, 3]
    cause = two_heads.cause
    assert (cause.layers, cause.serves) == (["L1"], {"L1H0": [0], "L1H1": [2]})
    assert "phase 3" in cause.found["boundary"]
    assert "phase 1" in cause.found["heads"]
    assert_brief(two_heads)


def test_it_recommends_the_cheapest_cure_and_reports_it_on_other_examples(two_heads):
    grids, average = remedy(two_heads, "extra grids"), remedy(two_heads, "averaging")
    assert two_heads.recommended == grids.name
    assert (grids.worst, grids.passes, average.worst, average.passes) == (1, 1, 1, 4)
    # One of its two layers holds four times the entries.
    assert (grids.name, grids.cache_ratio) == (repr(interp.ExtraGrids(4, "L1")), 2.5)
    seeds = {name: x.manifest.identity.task["seed"] for name, x in two_heads.parts.items()}
    assert seeds.pop("remedies") not in seeds.values()
    summary = json.loads(json.dumps(two_heads.to_dict()))
    assert summary["recommended"] == summary["remedies"][0]["name"]
    assert summary["remedies"][0].keys() >= {"worst", "mean", "cache_per_token", "passes"}
    assert summary["cause"]["finding"] in two_heads._repr_html_()


def test_a_flat_model_stops_at_the_first_step():
    diagnosis = interp.diagnose_model(planted.flat_circuit(), **SUITE)
    summary = diagnosis.to_dict()
    assert [*diagnosis.parts] == ["profile"]
    assert (summary["weak_phases"], summary["remedies"], summary["recommended"]) == ([], [], None)
    assert f"{100 * summary['profile']['gap_bound']:.1f} points" in str(diagnosis)


def test_full_attention_has_no_weak_phase():
    assert interp.diagnose_model("full-attention", **QUIET).weak_phases == []


def test_it_finds_planted_groups_of_channels():
    diagnosis = interp.diagnose_model(planted.channel_circuit(), **SUITE)
    assert diagnosis.cause.serves == {"L0S0": [0], "L0S2": [2]}
    assert "untested" in str(diagnosis)


@pytest.mark.slow
def test_it_blames_the_selection_only_where_that_is_at_fault():
    model = interp.wrap(planted.qwen_that_selects_only_the_key())
    diagnosis = interp.diagnose_model(model, **SUITE)
    assert diagnosis.weak_phases == [3]
    assert "selection" in diagnosis.cause.found
    assert "extra grids" not in [x.kind for x in diagnosis.remedies]
    diagnosis = interp.diagnose_model(planted.v4_circuit(), **SUITE)
    assert "selection" in diagnosis.parts
    assert [*diagnosis.cause.found] == ["channels"]
    assert not remedy(diagnosis, "reads").helps


@pytest.mark.slow
def test_evening_the_phases_out_is_no_cure():
    diagnosis = interp.diagnose_model("v41-mini", **QUIET)
    grids = remedy(diagnosis, "extra grids")
    assert grids.raises("worst")
    assert grids.change_by_phase_ci[0, 1] < 0
    assert not grids.helps
    assert diagnosis.recommended != grids.name
    assert_brief(diagnosis)


@pytest.mark.slow
def test_it_resumes_opens_again_and_each_command_makes_its_step(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--model", "w4s4", "--examples", 24, "--out", "run"]
    first = command("diagnose", *flags)
    saved = interp.load_result("run")
    assert first.code == 0
    assert saved.recommended
    assert len(first.out.splitlines()) <= 30
    assert all(step.command in first.out for step in saved.parts.values())
    assert saved.cause.finding in Path("run/report.html").read_text(encoding="utf-8")
    assert_commands_make_the_steps(saved, command)
    assert "measure" in command("diagnose", "--out", "again/profile").err
    shards = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*.csv")}
    assert json.loads(command("diagnose", *flags, "--json").out) == saved.to_dict()
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("*.csv")} == shards


@pytest.mark.slow
def test_a_files_items_are_split_between_choosing_and_reporting(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = interp.load("reference")
    prompts = interp.make_prompts(model, examples=48)
    texts = (model.to_string(x[x >= 0][1:]).split() for x in prompts[prompts.phase == 0].tokens)
    items = [
        {"id": str(i), "document": " ".join(words), "question": key, "fact": key}
        | {"answer": words[words.index(key) + 1]}
        for i, (*words, key) in enumerate(texts)
    ]
    Path("items.jsonl").write_text("\n".join(map(json.dumps, items)))
    diagnosis = interp.diagnose_model("reference", task="items.jsonl", **QUIET)
    assert_brief(diagnosis)
    chosen, reported = (diagnosis.parts[x].manifest.item_names for x in ("trial", "remedies"))
    assert {*chosen}.isdisjoint(reported)
    assert [x.kind for x in diagnosis.remedies] == ["extra grids"]
    assert_commands_make_the_steps(diagnosis, command)


@pytest.mark.slow
def test_a_server_gets_averaging(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    served = {"tokenizer": "w4s4", "modulus": 4, **SMALL}
    with serving(engine := Engine(interp.load("w4s4"))) as url:
        assert interp.dry_run(interp.diagnose_model, url, **served).requests == 24 * 4
        assert not engine.requests
        diagnosis = interp.diagnose_model(url, out="run", **served)
        paid = len(engine.requests)
        assert interp.diagnose_model(url, out="run", **served).to_dict() == diagnosis.to_dict()
        assert len(engine.requests) == paid
    local = interp.measure_phases("w4s4", average=4, seed=1, **SMALL)
    assert diagnosis.recommended == "average 4"
    assert diagnosis.remedies[0].profile.value == pytest.approx(local.accuracy, abs=0.1)
    assert "weights" in str(diagnosis)


def test_a_function_gets_no_remedy():
    model = interp.load("w4s4")
    function = interp.wrap(lambda ids, _: [int(model(ids, last=1).argmax())], "w4s4")
    diagnosis = interp.diagnose_model(function, modulus=4, examples=16, **QUIET)
    assert diagnosis.weak_phases
    assert (diagnosis.remedies, diagnosis.recommended) == ([], None)


def as_if_weak(monkeypatch):
    """A random model has no weak phase, and the later steps must still be right."""
    for module in ("job", "result"):
        monkeypatch.setattr(f"interp.experiments.diagnose.{module}.weak_phases", lambda _: [0])


def assert_rows_are_those_of_their_calls(diagnosis, model, scheme):
    asked = CODES | {"metric": "logprob", "seed": 1}
    before = interp.measure_phases(model, interventions=scheme, **asked)
    assert diagnosis.remedies
    for each in diagnosis.remedies:
        alone = interp.measure_phases(model, interventions=each.call, **asked)
        change = np.subtract(alone.to_dict()["value"], before.to_dict()["value"])
        assert each.change_by_phase == pytest.approx(change, abs=1e-3)
        sizes = alone.manifest.cache_per_token, before.manifest.cache_per_token
        assert each.cache_ratio == pytest.approx(sizes[0] / sizes[1])
    assert_brief(diagnosis)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "kinds"),
    [(interp.ChunkKV(4, 6, keep=5), ["ahead", "budget"]), (interp.Quest(4, 2), ["reads"])],
)
def test_a_remedy_takes_the_place_of_a_scheme_in_force(scheme, kinds, monkeypatch):
    as_if_weak(monkeypatch)
    with (model := tiny()).intervene(scheme):
        diagnosis = interp.diagnose_model(model, metric="logprob", **CODES)
        assert model.scheme == scheme
    assert [x.kind for x in diagnosis.remedies] == kinds
    assert "selection" in diagnosis.parts
    assert_rows_are_those_of_their_calls(diagnosis, model, scheme)


@pytest.mark.slow
def test_ahead_is_chosen_on_other_items(monkeypatch):
    as_if_weak(monkeypatch)
    asked = {"interventions": interp.ChunkKV(4, 6, keep=5), "metric": "logprob", **OWN}
    diagnosis = interp.diagnose_model(tiny(), **asked)
    _, _, *rivals = diagnosis.parts["trial"].to_dict()["models"].items()
    best, _ = max(rivals, key=lambda pair: pair[1]["worst"] + pair[1]["mean"])
    assert (len(rivals), remedy(diagnosis, "ahead").name) == (2, best)
    assert diagnosis.parts["remedies"].manifest.examples == 1


@pytest.mark.slow
@pytest.mark.usefixtures("kvpress")
@pytest.mark.filterwarnings("ignore:kvpress")
def test_a_press_gets_a_larger_budget(monkeypatch):
    as_if_weak(monkeypatch)
    model, press = tiny(num_hidden_layers=2), "Press(ChunkKVPress(SnapKVPress(0.75, 6), 4))"
    diagnosis = interp.diagnose_model(model, interventions=press, metric="logprob", **CODES)
    assert remedy(diagnosis, "budget").cache_ratio == pytest.approx(2, rel=0.1)
    assert_rows_are_those_of_their_calls(diagnosis, model, press)


def test_a_refused_step_leaves_the_others_standing(monkeypatch):
    def refuse(*_):
        raise interp.InterpError("it has no such site")

    monkeypatch.setattr("interp.experiments.diagnose.local.job.knockout_job", refuse)
    diagnosis = interp.diagnose_model(planted.lab_circuit(), **SUITE)
    assert "it has no such site" in str(diagnosis)
    diagnosis.manifest = diagnosis.manifest.model_copy(update={"shows_prompts": False})
    assert "it has no such site" not in interp.build_report(diagnosis).html
    assert remedy(diagnosis, "extra grids").helps
