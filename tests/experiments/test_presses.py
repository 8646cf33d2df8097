"""Experiments under a press, and a gate on the loss against the dense model."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal

import interp
from interp import ChunkKV, InterpError
from interp.runner.interventions import as_intervention
from tests.experiments.test_eviction import CODES, ITEMS, OWN, SMOL, tiny
from tests.helpers.reference_schemes import PAGE

pytestmark = [pytest.mark.usefixtures("kvpress"), pytest.mark.filterwarnings("ignore:kvpress")]

CHUNKS = "Press(ChunkKVPress(SnapKVPress(0.5, 6), 4), cut={!r})"
NORM = "Press(KnormPress(0.75), cut='document')"
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def model():
    return tiny(num_hidden_layers=2)


@pytest.fixture
def items(tmp_path):
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, ITEMS)))
    return path


@pytest.mark.parametrize("task", [CODES, OWN], ids=["codes", "own"])
@pytest.mark.parametrize("cut", ["prompt", "document"])
def test_kvpress_chunkkv_measures_as_ours_does_with_the_text_moved(model, task, cut):
    theirs = interp.measure_phases(model, interventions=CHUNKS.format(cut), **task)
    ours = interp.measure_phases(model, interventions=ChunkKV(4, 6, cut=cut), move="text", **task)
    assert_frame_equal(theirs.rows[ours.rows.columns], ours.rows, atol=2e-4)
    assert theirs.manifest.boundaries == ours.manifest.boundaries != ()
    assert theirs.manifest.cache_per_token == pytest.approx(ours.manifest.cache_per_token, rel=0.06)


def test_audit_and_filler_reply_as_under_our_chunkkv(model, items):
    schemes = CHUNKS.format("document"), ChunkKV(4, 6, cut="document")
    theirs, ours = (
        interp.audit_documents(model, items, interventions=x, move="text", **QUIET) for x in schemes
    )
    assert_frame_equal(theirs.rows[ours.rows.columns], ours.rows, atol=2e-4)
    asked = {"families": "plain", "modulus": 4, **QUIET}
    theirs, ours = (interp.sweep_filler(model, interventions=x, **asked) for x in schemes)
    assert_frame_equal(theirs.rows[ours.rows.columns], ours.rows, atol=2e-4)
    assert str(theirs)


def test_each_row_is_that_press_alone_with_the_cache_that_it_left(model, tmp_path):
    each = [NORM, CHUNKS.format("prompt"), "Press(AdaKVPress(KnormPress(0.5)))", ChunkKV(2, 6)]
    asked = CODES | {"examples": 2, "metric": "logprob"}
    result = interp.compare_models(model, each=each, out=tmp_path, **asked)
    assert (result.manifest.modulus, result.manifest.moves_grid) == (4, False)
    alone = interp.measure_phases(model, interventions=each[1], **asked)
    assert_frame_equal(
        result.rows.query("condition == '2'")[["logprob"]].reset_index(drop=True),
        alone.rows[["logprob"]],
    )
    dense, norm, chunks, masking, _ = result.to_dict()["models"].values()
    assert chunks["cache_per_token"] == alone.to_dict()["cache_per_token"]
    assert 0.25 < norm["cache_per_token"] / dense["cache_per_token"] < 0.4
    assert masking["cache_per_token"] == dense["cache_per_token"] == 2 * 2 * 2 * 8
    assert [bool(row["notes"]) for row in (dense, norm, masking)] == [False, False, True]
    assert interp.load_result(tmp_path).to_dict() == result.to_dict()


def test_a_row_says_if_the_phases_cannot_show_its_grid(model):
    each = [CHUNKS.format("prompt"), "Press(CURPress(0.5, local_window_size=2))"]
    result = interp.compare_models(model, each=each, **CODES | {"examples": 1, "modulus": 2})
    assert [len(row["notes"]) for row in result.to_dict()["models"].values()] == [0, 1, 0]


def test_questions_on_one_document_share_its_pressed_cache(model, kvpress):
    cuts = []

    class Counting(kvpress.KnormPress):
        def post_init_from_model(self, model):
            cuts.append(1)

    document = " ".join(item["document"] for item in ITEMS[:2])
    asked = [item | {"document": document} for item in ITEMS[:2]]
    press = {"interventions": interp.Press(Counting(0.5), cut="document"), "modulus": 2, **QUIET}
    together = interp.measure_phases(model, task=asked, **press).rows
    assert len(cuts) == 2
    for number, item in enumerate(asked):
        alone = interp.measure_phases(model, task=[item], **press).rows
        assert together.logprob[together.example == number].tolist() == alone.logprob.tolist()


def test_a_rerun_of_a_random_press_is_exact(model, kvpress, tmp_path):
    asked = CODES | {"interventions": interp.Press(kvpress.RandomPress(0.5)), "modulus": 2}
    interp.measure_phases(model, out=tmp_path, **asked | {"examples": 1})
    torch.manual_seed(1)
    resumed = interp.measure_phases(model, out=tmp_path, **asked)
    assert_frame_equal(resumed.rows, interp.measure_phases(model, **asked).rows)


@pytest.mark.parametrize(
    "experiment",
    ["ablate_heads", "attribute_phases", "cycle_gates", "analyse_gates", "find_specialists"],
)
def test_an_experiment_that_needs_sites_says_so(model, experiment):
    with pytest.raises(InterpError, match="black box"):
        getattr(interp, experiment)(model, interventions=NORM, **CODES)


def test_the_grid_cannot_be_moved_and_a_dry_run_counts_the_prompts(model):
    asked = CODES | {"interventions": CHUNKS.format("prompt")}
    with pytest.raises(InterpError, match="press"):
        interp.measure_phases(model, move="grid", **asked)
    assert interp.dry_run(interp.measure_phases, model, **asked).prompts == 3 * 4


def test_a_gate_does_not_look_at_the_wrong_modulus(model, kvpress, items):
    def audit(press, **options):
        return interp.audit_documents(model, items, interventions=press, **QUIET, **options)

    with pytest.raises(InterpError, match="grid of 4"):
        audit(CHUNKS.format("prompt"), modulus=6, fail_above=0.1)
    assert "grid of 4" in str(audit(CHUNKS.format("prompt"), modulus=2))
    with pytest.raises(InterpError, match="fail_loss_above"):
        audit("Press(BlockPress(KeyDiffPress(0.5), 4))", fail_above=0.1)
    long = "Press(ChunkPress(KnormPress(0.5), 520))"
    assert audit(long, fail_above=0.1, examples=1).manifest.modulus == 8
    items.write_text(json.dumps(ITEMS[0] | {"document": "It is. " * 200 + ITEMS[0]["document"]}))
    with pytest.raises(InterpError, match="grid of 520"):
        audit(long, fail_above=0.1)
    with pytest.raises(InterpError, match="modulus"):
        audit(interp.Press(type("Own", (kvpress.KnormPress,), {})(0.5)), fail_above=0.1)


def test_a_press_that_dropped_nothing_does_not_pass(model, items):
    idle = {"interventions": "Press(DecodingPress(KnormPress()))", "modulus": 2, **QUIET}
    audit = interp.audit_documents(model, items, fail_loss_above=1, **idle)
    assert (audit.verdict, audit.manifest.cache_per_token) == ("failed", model.cache_per_token)
    assert re.search("FAILED.*dropped nothing", str(audit))


@pytest.mark.parametrize("edit", ["ZeroHead(12, 3)", "ShiftWindows(3)"])
def test_the_loss_is_against_the_model_with_no_intervention(default, edit, tmp_path, command):
    facts = "cat Alice dog Bob fox Carl owl Emma" + " ." * 20
    (path := tmp_path / "a.csv").write_text(f"document,question,answer\n{facts},dog,Bob\n")
    dense = interp.audit_documents(default, path, **QUIET)
    run = command(
        "audit", path, "--model=default", "--with", edit, "--fail-loss-above=1%", "--json"
    )
    with default.intervene(as_intervention(edit)):
        audit = interp.audit_documents(default, path, fail_loss_above=0.01, **QUIET)
    assert audit.rows.correct_dense.tolist() == dense.rows.correct.tolist()
    assert audit.rows.correct_dense.tolist() != audit.rows.correct.tolist()
    assert json.loads(run.out)["loss"] == audit.loss == pytest.approx(dense.mean - audit.mean)
    assert run.code == 1
    with pytest.raises(InterpError, match="without them"):
        interp.audit_documents(default, path, fail_loss_above=0.1)


@pytest.mark.parametrize("scheme", [NORM, ChunkKV(4, 6, keep=3, cut="document")], ids=str)
def test_under_a_scheme_the_dense_model_gets_the_same_prompts(model, scheme, items):
    """The answers are what the dense model says at one phase."""
    asked = {"modulus": 4, "max_tokens": 3, **QUIET}
    unmoved = {"interventions": ChunkKV(4, 6, keep=99)} if isinstance(scheme, ChunkKV) else {}
    said = interp.audit_documents(model, items, **asked, **unmoved).rows.query("phase == 0").reply
    pairs = zip(ITEMS, said, strict=True)
    own = [x | {"answer": re.escape(reply.strip()), "fact": x["answer"]} for x, reply in pairs]
    items.write_text("\n".join(map(json.dumps, own)))
    asked |= {"match": "regex"}
    dense = interp.audit_documents(model, items, **asked, **unmoved).rows.correct
    audit = interp.audit_documents(model, items, interventions=scheme, fail_loss_above=0, **asked)
    assert np.array_equal(audit.rows.correct_dense, dense, equal_nan=True)
    assert audit.loss > 0


@pytest.mark.slow
def test_the_manuals_walk_runs(model, items, command, monkeypatch):
    """On a small model. The install line is the one by which the tests get kvpress."""
    section = PAGE.read_text(encoding="utf-8").partition("## Any press")[2].partition("\n## ")[0]
    install, compare, gate, own = re.findall(r"```\w+\n(.*?)```", section, flags=re.DOTALL)
    makefile = (PAGE.parents[1] / "Makefile").read_text()
    assert ",kvpress]" in makefile
    assert re.search(r"--no-deps .*" + install.split()[-1], makefile)
    monkeypatch.chdir(items.parent)
    other = ITEMS[0] | {"document": "It is. " + ITEMS[0]["document"]}
    items.write_text("\n".join(map(json.dumps, [ITEMS[0], other])))
    model.network.save_pretrained("small")
    model.tokenizer.original.save_pretrained("small")
    exec(compare.replace(SMOL, "small"), {})
    rows = interp.load_result("runs/presses").to_dict()["models"]
    assert len(rows) == 10
    assert [repr(as_intervention(name)) for name in [*rows][1:]] == [*rows][1:]
    run = command("audit", *shlex.split(gate.replace(SMOL, "small").replace("\\\n", ""))[3:])
    assert (run.code, "dense model's mean" in run.out) == (1, True)
    exec(own, names := {"__name__": __name__})
    assert names["remedy"].stride == 20
