"""Every experiment shares a haystack's pass among its questions, and gives the same rows."""

import json
import random
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest

import interp
from interp.runner.haystacks import linked, spans
from tests.helpers.models import VOCAB, hf_network

SUITE = {"examples": 12, "questions": 6, "records": 24, "progress": False}
WORDS = [".", *(f"w{n}" for n in range(VOCAB - 1))]


@contextmanager
def counting(model):
    """A list that gets, for each pass, the number of tokens in each of its pieces."""
    passes, compute = [], model.compute_pieces

    def counted(pieces):
        pieces = list(pieces)
        passes.append([piece.tokens.numel() for piece in pieces])
        return compute(pieces)

    model.compute_pieces = counted
    yield passes
    del model.compute_pieces


def both_ways(experiment, model, monkeypatch, **options):
    """The result, and its share of the tokens that are run if nothing is shared."""
    with counting(model) as shared:
        result = experiment(model, **options)
    with monkeypatch.context() as patch, counting(model) as alone:
        patch.setattr("interp.hooks.engine.sharing.SharedPasts._skip_stem", lambda *_: [])
        patch.setattr("interp.runner.local.by_stem", lambda groups, _: groups)
        expected = experiment(model, **options)
    pd.testing.assert_frame_equal(result.rows, expected.rows, atol=1e-4, rtol=0)
    return result, sum(map(sum, shared)) / sum(map(sum, alone))


@pytest.mark.parametrize(
    ("experiment", "options", "most"),
    [
        (interp.measure_phases, {}, 0.25),
        (interp.measure_phases, {"average": 2}, 0.25),
        (interp.measure_phases, {"vary_query": True}, 0.3),
        (interp.measure_phases, {"task": "128k", "length": 300, "records": 24}, 0.25),
        (interp.ablate_heads, {"heads": "all", "calibration": 6}, 0.25),
        (interp.ablate_heads, {"heads": "L1", "mode": "resample", "metric": "kl"}, 0.25),
        (interp.ablate_heads, {"heads": "L1", "mode": "zero", "positions": "all"}, 1),
        (interp.cycle_gates, {"shifts": [1]}, 0.25),
        (interp.attribute_phases, {"method": "direct"}, 0.3),
        (interp.attribute_phases, {"method": "patch"}, 0.7),
        (interp.attribute_phases, {"method": "lens"}, 0.25),
    ],
)
def test_a_suite(experiment, options, most, monkeypatch):
    model = interp.load("reference")
    assert both_ways(experiment, model, monkeypatch, **SUITE | options)[1] <= most


def items(documents=2):
    """Those of one document are not next to one another, and their questions differ in length."""
    rng = random.Random(0)
    texts = [rng.sample(WORDS[1:], 58) + ["."] * 60 for _ in range(documents)]
    return [
        {"document": " ".join(x), "question": " ".join(x[at - at % 3 : at + 1])}
        | {"answer": " ".join(x[at + 1 : at + 3])}
        for at in range(6, 46, 5)
        for x in texts
    ]


@pytest.mark.parametrize(
    "scheme", [None, interp.ChunkKV(4, 4, keep=9), interp.ChunkKV(4, 4, keep=9, cut="document")]
)
@pytest.mark.parametrize("audits", [False, True])
def test_a_users_items(audits, scheme, tmp_path, monkeypatch):
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items())))
    experiment, task = (
        (interp.audit_documents, "path") if audits else (interp.measure_phases, "task")
    )
    options = {task: path, "interventions": scheme, "modulus": 4, "progress": False}
    monkeypatch.setattr("interp.runner.evaluator._LARGEST_SHARD", 3)
    model = interp.wrap(hf_network("llama"), WORDS)
    assert both_ways(experiment, model, monkeypatch, **options)[1] < (0.6 if scheme else 0.3)


def test_streamed_weights_take_a_haystack_and_its_questions_in_one_pass():
    widened = interp.measure_phases("v4-mini", **SUITE | {"examples": 6})
    model = interp.load("v4-mini", weights="streamed")
    with counting(model) as passes:
        streamed = interp.measure_phases(model, **SUITE | {"examples": 6})
    assert streamed.rows.logprob.to_numpy() == pytest.approx(widened.rows.logprob, abs=1e-4)
    stem = streamed.manifest.identity.task["length"] - 1
    assert passes[0] == [stem, 6] * streamed.manifest.modulus


def test_a_small_budget_splits_the_questions_and_not_the_haystack():
    model = interp.load("reference")
    roomy = interp.measure_phases(model, **SUITE)
    with counting(model) as passes:
        tight = interp.measure_phases(model, memory=1.2e-3, **SUITE)
    pd.testing.assert_frame_equal(tight.rows, roomy.rows, atol=1e-4, rtol=0)
    assert max(each[-1] for each in passes[:16]) < SUITE["questions"]
    assert sum(len(each) > 1 for each in passes[:16]) < 16


def test_a_run_goes_on_in_the_middle_of_a_haystack(tmp_path, monkeypatch):
    monkeypatch.setattr("interp.runner.evaluator._LARGEST_SHARD", 4)
    whole = interp.measure_phases("reference", out=tmp_path / "whole", **SUITE)
    folder = shutil.copytree(tmp_path / "whole", tmp_path / "cut")
    (folder / "rows" / "000004-000007.csv").unlink()
    again = interp.measure_phases(interp.load("reference"), out=folder, **SUITE)
    pd.testing.assert_frame_equal(again.rows, whole.rows, atol=1e-4, rtol=0)


def test_a_dry_run_counts_each_stem_once():
    options = SUITE | {"length": 400}
    shared = interp.dry_run(interp.measure_phases, "reference", **options)
    alone = interp.dry_run(interp.measure_phases, "reference", **options | {"questions": 1})
    assert (shared.long_passes, alone.long_passes) == (2 * 8, None)
    assert shared.operations / alone.operations == pytest.approx(1 / 6, abs=0.01)


@pytest.mark.parametrize(
    ("haystacks", "expected"),
    [
        ([0, 0, 0, 3, 3, 5], [(0, 3), (3, 5), (5, 6)]),
        ([0, 1, 0, 3, 4, 3], [(0, 3), (3, 6)]),
        ([0, 1] * 300, [(0, 256), (256, 512), (512, 600)]),
    ],
)
def test_work_is_cut_between_haystacks(haystacks, expected):
    found = spans(range(len(haystacks)), 1, linked(haystacks))
    assert [(each.start, each.stop) for each in found] == expected
