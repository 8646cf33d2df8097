"""A period is confirmed with the query's phase varied, and copies get a floor."""

import json
import shutil

import numpy as np
import pytest
import torch

import interp
from tests.helpers.planted import SUITE, flat_circuit, lab_circuit
from tests.helpers.servers import Engine, serving

QUIET = {"progress": False}


@pytest.fixture(scope="module")
def planted():
    return lab_circuit([(0, 1), (1, 2)])


def ripple(logits, prompts):
    """A score with no phases: one wave in the key's distance from the query."""
    distance = (prompts.tokens >= 0).sum(dim=1) - torch.as_tensor(prompts.position)
    return torch.sin(1.55 * distance)


def forget_the_check(folder):
    """As a release before the check left it."""
    shutil.rmtree(folder / "varied-query")
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["periods"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"parts": []}))


def test_a_ripple_in_distance_is_refuted(tmp_path):
    result = interp.measure_phases(flat_circuit(), metric=ripple, out=tmp_path, **SUITE)
    assert (result.period, result.to_dict()["period_check"]) == (None, "refuted")
    assert "went once the query's phase was varied" in str(interp.load_result(tmp_path))
    forget_the_check(tmp_path)
    assert interp.load_result(tmp_path).period == 4


def test_no_further_prompt_runs_unless_a_period_is_found(tmp_path):
    result = interp.measure_phases(flat_circuit(), out=tmp_path, **SUITE)
    assert (result.parts, result.to_dict()["period_check"]) == ({}, None)
    assert not (tmp_path / "varied-query").exists()


@pytest.mark.parametrize(
    "run",
    [
        interp.measure_phases,
        interp.ablate_heads,
        interp.find_specialists,
        interp.analyse_gates,
        interp.cycle_gates,
        interp.rebalance_heads,
        lambda model, **how: interp.attribute_phases(model, "patch", **how),
        lambda model, **how: interp.compare_models([model, flat_circuit()], **how),
    ],
    ids=["measure", "ablate", "specialize", "gates", "cycle", "rebalance", "patch", "compare"],
)
@pytest.mark.slow
def test_a_new_result_never_leaves_its_period_unconfirmed(run, planted, tmp_path):
    result = run(planted, out=tmp_path, **SUITE)
    opened = interp.load_result(tmp_path)
    summary = json.dumps([x.to_dict() for x in (opened, *opened.parts.values())])
    assert '"confirmed"' in summary
    assert "unconfirmed" not in summary + str(opened)
    assert opened.to_dict() == result.to_dict()


def test_an_old_result_says_unconfirmed_and_a_rerun_confirms_it_on_the_same_rows(planted, tmp_path):
    first = interp.measure_phases(planted, out=tmp_path, **SUITE)
    forget_the_check(tmp_path)
    assert "Period 4, unconfirmed" in str(interp.load_result(tmp_path))
    (shard,) = (tmp_path / "rows").iterdir()
    written = shard.stat().st_mtime_ns
    assert interp.measure_phases(planted, out=tmp_path, **SUITE).to_dict() == first.to_dict()
    assert shard.stat().st_mtime_ns == written


def test_the_check_asks_other_examples_with_the_query_at_every_phase(planted):
    result = interp.measure_phases(planted, **SUITE)
    varied = result.parts["varied-query"]
    assert np.shape(varied.to_dict()["query"]["accuracy"]) == (4, 4)
    assert (varied.rows.gold != result.rows.gold).any()


def test_a_rerun_asks_a_server_for_no_check_again(tmp_path):
    how = {"tokenizer": "w4s4", "modulus": 4, "examples": 12, "out": tmp_path, **QUIET}
    with serving(engine := Engine(interp.load("w4s4", device="cpu"))) as url:
        assert interp.measure_phases(url, **how).to_dict()["period_check"] == "confirmed"
        asked = len(engine.requests)
        assert interp.measure_phases(url, **how).period == 4
    assert 2 * 4 * 12 <= asked == len(engine.requests)


def test_the_floor_is_the_accuracy_with_the_source_overwritten(tmp_path):
    model = interp.load("code-mini", device="cpu")
    result = interp.measure_phases(model, examples=24, out=tmp_path, **QUIET)
    prompts, hits = interp.make_prompts(model, examples=24), np.zeros(4)
    for row, tokens in enumerate(prompts.tokens):
        tokens = tokens[tokens >= 0].clone()
        tokens[prompts.position[row] + 1] = prompts.rival[row]
        hits[prompts.phase[row]] += int(model(tokens[None])[0, -1].argmax() == prompts.gold[row])
    assert result.floor.accuracy == pytest.approx(hits / 24)
    assert result.floor.mean < result.accuracy.max() - 0.2
    assert interp.load_result(tmp_path).to_dict()["floor"] == result.floor.accuracy.tolist()


@pytest.mark.parametrize("dialect", ["vllm", "text"])
def test_a_server_gives_the_same_floor(dialect):
    model = interp.load("code-mini", device="cpu")
    how = {"examples": 8, "modulus": 4, "distance": 24, **QUIET}
    with serving(Engine(model, dialect)) as url:
        served = interp.measure_phases(url, tokenizer="code-mini", **how)
    local = interp.measure_phases(model, **how)
    assert served.floor.rows.correct.tolist() == local.floor.rows.correct.tolist()


def test_copies_of_the_old_rule_say_so_and_are_measured_anew(tmp_path):
    how = {"examples": 2, "out": tmp_path, **QUIET}
    assert "old rule" not in str(interp.measure_phases("code-mini", **how))
    shutil.rmtree(tmp_path / "floor")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["identity"]["task"]["sources"]
    saved = manifest | {"parts": [], "format_version": 2}
    (tmp_path / "manifest.json").write_text(json.dumps(saved))
    old = interp.load_result(tmp_path)
    assert (old.floor, "old rule" in str(old)) == (None, True)
    assert "old rule" not in str(interp.measure_phases("code-mini", **how))
    assert "old rule" in str(interp.load_result(tmp_path / "format-2"))


@pytest.mark.parametrize("error", [RuntimeError, interp.InterpError])
def test_a_check_that_fails_leaves_the_finished_profile(error, tmp_path):
    length = interp.make_prompts("reference", examples=1).tokens.shape[1]

    class OneLength(interp.Intervention):
        whole_passes = True

        def edits(self, model):
            def edit(x, remaining):
                if x.shape[1] != length:
                    raise error("another length")
                return x

            return {"blocks.0.hook_resid_pre": edit}

    plain = interp.measure_phases("reference", examples=16, **QUIET)
    with pytest.warns(UserWarning, match="another length"):
        interp.measure_phases(
            "reference", interventions=OneLength(), examples=16, out=tmp_path, **QUIET
        )
    saved = interp.load_result(tmp_path).to_dict()
    assert saved["accuracy"] == plain.accuracy.tolist()
    assert (saved["period_check"], plain.to_dict()["period_check"]) == ("unconfirmed", "confirmed")
    assert error.__name__ in " ".join(saved["notes"])
