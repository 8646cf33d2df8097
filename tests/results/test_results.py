import json

import pandas as pd
import pytest
from filelock import FileLock

import interp
from interp.results.summary import Summary
from tests.helpers.models import hooked, lab_network

SMALL = {"examples": 70, "records": 4, "progress": False}


@pytest.fixture(scope="module")
def model():
    return hooked("lab")


@pytest.fixture
def scored(model, monkeypatch):
    """The examples that reach the model. Setting ``fail_at`` interrupts the run there."""

    class Seen(list):
        fail_at = None

    seen, prompts = Seen(), interp.make_prompts(model, examples=100, records=4)
    # A pass may leave the final token for later.
    known = zip(prompts.tokens[:, :-1].tolist(), prompts.example.tolist(), strict=True)
    example_of = {tuple(tokens): example for tokens, example in known}

    def spy(tokens, *rest, compute=model.compute):
        starts = tokens[:, : prompts.tokens.shape[1] - 1].tolist()
        examples = {example_of.get(tuple(start)) for start in starts} - {None}
        if seen.fail_at in examples:
            raise KeyboardInterrupt
        seen.extend(sorted(examples))
        return compute(tokens, *rest)

    monkeypatch.setattr(model, "compute", spy)
    return seen


def assert_scored(scored, examples):
    """Since the last call. Two saved ones may come first, to check that their rows still hold."""
    assert list(examples) in (scored, scored[2:])
    scored.clear()


@pytest.fixture
def saved(model, tmp_path):
    interp.measure_phases(model, out=tmp_path, **SMALL)
    return tmp_path


def test_a_saved_result_opens_whole(model, tmp_path):
    result = interp.ablate_heads(model, metric="logit-diff", out=tmp_path / "a", **SMALL)
    for folder in (tmp_path / "a", result.save(tmp_path / "b")):
        opened = interp.load_result(folder)
        pd.testing.assert_frame_equal(opened.rows, result.rows, check_exact=True)
        assert (opened.to_dict(), str(opened)) == (result.to_dict(), str(result))
        assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert dict(result.to_xarray().sizes) == {"condition": 5, "example": 70, "phase": 4}
    assert interp.load_result(result.clean.save(tmp_path / "c")).gap == result.clean.gap


def test_a_rerun_does_only_what_is_missing(model, tmp_path, scored):
    scored.fail_at = 40
    with pytest.raises(KeyboardInterrupt):
        interp.measure_phases(model, out=tmp_path, **SMALL)
    with pytest.raises(interp.InterpError, match="lacks 38 of its 70 examples"):
        interp.load_result(tmp_path)
    assert_scored(scored, range(32))
    scored.fail_at = None
    resumed = interp.measure_phases(model, out=tmp_path, **SMALL)
    assert_scored(scored, range(32, 70))
    interp.measure_phases(model, out=tmp_path, metric="logprob", **SMALL)
    assert_scored(scored, [])
    whole = interp.measure_phases(model, **SMALL)
    pd.testing.assert_frame_equal(resumed.rows, whole.rows, check_exact=True)


def test_more_examples_extend_a_result(model, saved, scored):
    interp.measure_phases(model, out=saved, **SMALL | {"examples": 100})
    assert_scored(scored, range(64, 100))
    assert interp.load_result(saved).to_dict()["n"] == [100] * 4


def test_another_run_is_refused_and_nothing_is_lost(model, saved):
    def contents():
        return {path: path.read_bytes() for path in saved.rglob("[!.]*.*")}

    def refused(message, experiment=interp.measure_phases, model=model, **changes):
        with pytest.raises(interp.InterpError, match=message):
            experiment(model, out=saved, **SMALL | changes)

    before, other = contents(), lab_network()
    other.norm.weight.data[3] += 1e-3
    refused("task.seed is 0 there and 1 here", seed=1)
    refused("model.weights", model=interp.wrap(other))
    refused("model.config", model=interp.wrap(lab_network({"window": 4, "stride": 4, "local": 2})))
    refused("experiment is 'measure' there", interp.ablate_heads)
    with model.intervene(interp.ZeroHead(0, 0)):
        refused("interventions")
    with model.hooks([("hook_embed", lambda x, hook: -x)]):
        refused("interventions")
    with FileLock(saved / ".lock"):
        refused("another run is writing")
    assert contents() == before


def test_a_folder_with_other_files_is_left_alone(model, tmp_path):
    (tmp_path / "figure.png").write_text("mine")
    with pytest.raises(interp.InterpError, match="not empty"):
        interp.measure_phases(model, out=tmp_path, **SMALL)
    with pytest.raises(interp.InterpError, match="cannot write"):
        interp.measure_phases(model, out=tmp_path / "figure.png", **SMALL)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-3],
        lambda text: "",
        lambda text: text[: text.rindex("clean")],
        lambda text: text.replace("clean,1,1", "clean,1,2"),
        lambda text: text + text[text.rindex("clean") :],
        lambda text: text.replace("-", "x", 1),
    ],
)
def test_a_damaged_shard_is_named(saved, damage):
    shard = saved / "rows" / "000000-000031.csv"
    shard.write_text(damage(shard.read_text()))
    with pytest.raises(interp.InterpError, match=r"000031\.csv is damaged"):
        interp.load_result(saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format_version": 99}, "upgrade"), ({"format": "other"}, "not a phase-interp result")],
)
def test_a_newer_or_foreign_manifest_is_refused(saved, changes, message):
    path = saved / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(interp.InterpError, match=message):
        interp.load_result(saved)


@pytest.mark.parametrize("heads", ["L0H0", "all"])
def test_a_name_stays_text_in_notebooks_and_figures(model, heads):
    result = interp.ablate_heads(model, heads, **SMALL | {"examples": 2})
    result.manifest = result.manifest.model_copy(update={"model_name": r"<script>$\bad$"})
    for shown in (result, result.clean):
        page = shown._repr_html_()
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
        assert "data:image/png" in page


def test_floor_and_small_samples_are_pointed_out(model):
    warnings = interp.measure_phases(model, **SMALL | {"examples": 1}).warnings()
    assert ["raise examples=" in warnings[0], "near 0%" in warnings[1]] == [True, True]


def test_a_summary_cannot_steer_a_terminal():
    assert Summary(["a\x1b[2Jb"], []).as_text() == r"a\x1b[2Jb"
