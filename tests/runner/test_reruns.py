"""A folder holds the rows of one run, whatever changed before the command was run again."""

import shutil
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import interp
from interp.checkpoints.digests import digest_files
from tests.fixtures.make import FEW

SMALL = {key: value for key, value in FEW.items() if key != "model"}


@pytest.fixture
def model():
    return interp.load("reference", device="cpu")


def refused(model, folder, **more):
    with pytest.raises(interp.InterpError, match="holds another run"):
        interp.measure_phases(model, out=folder, **SMALL, **more)


def test_an_edit_of_any_one_weight_is_seen(model, tmp_path):
    interp.measure_phases(model, out=tmp_path, **SMALL)
    seen = {model.weights_digest()}
    for weight in (weights := list(model.parameters())):
        weight.data.view(-1)[weight.numel() // 2 + 1 - (weight.numel() < 3)] += 1
        seen.add(model.weights_digest())
    assert len(seen) == len(weights) + 1
    refused(model, tmp_path)


def test_a_file_is_hashed_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("interp.checkpoints.digests._REMEMBERED_FROM", 0)
    (path := tmp_path / "model.safetensors").write_bytes(b"a" * 5000)
    before = digest_files([path], "")
    time.sleep(0.02)  # Past the file system's clock tick.
    path.write_bytes(b"a" * 2500 + b"b" + b"a" * 2499)
    assert digest_files([path], "") != before


@dataclass(frozen=True)
class Steer(interp.Intervention):
    vector: torch.Tensor

    def edits(self, model):
        return {"blocks.0.hook_resid_post": lambda x, _: x + self.vector.mean()}


def test_an_intervention_is_known_by_its_values(model, tmp_path):
    vector = torch.zeros(5000)
    with model.intervene(Steer(vector)):
        first = interp.measure_phases(model, out=tmp_path, **SMALL)
    with model.intervene(Steer(vector.clone())):
        assert interp.measure_phases(model, out=tmp_path, **SMALL).to_dict() == first.to_dict()
    vector[2500] = 9
    with model.intervene(Steer(vector)):
        refused(model, tmp_path)


def scaling(factor, calls=None):
    """Its class has the same name and fields, whatever it does."""

    @dataclass(frozen=True)
    class Scale(interp.Intervention):
        def edits(self, model):
            def scale(z, remaining):
                if calls is not None:
                    calls.append(len(z))
                return z * factor

            return {"blocks.1.attn.hook_z": scale}

    return Scale()


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def under_intervention(factor):
    return nullcontext({"model": "reference", "interventions": scaling(factor)})


def under_metric(factor):
    return nullcontext({"model": "reference", "metric": lambda logits: factor * logits[:, 0]})


@contextmanager
def under_hook(factor):
    model = interp.load("reference", device="cpu")
    with model.hooks([("blocks.1.attn.hook_z", lambda z, hook: z * factor)]):
        yield {"model": model}


@contextmanager
def with_patched_method(factor):
    model = interp.load("reference", device="cpu")
    compute = model.compute
    model.compute = lambda *arguments: factor * compute(*arguments)
    yield {"model": model}


@pytest.mark.parametrize(
    "code", [under_intervention, under_metric, under_hook, with_patched_method]
)
def test_rows_are_reused_only_while_a_users_code_gives_them(code, tmp_path):
    def run(factor, **more):
        with code(factor) as options:
            return interp.measure_phases(out=tmp_path, **SMALL | options | more)

    first = run(1.0, examples=32)
    assert run(1.0, examples=32).to_dict() == first.to_dict()
    before = files_of(tmp_path)
    with pytest.raises(interp.InterpError, match="holds another run"):
        run(0.99, examples=40)
    assert files_of(tmp_path) == before


def test_checking_saved_rows_takes_two_examples(tmp_path):
    options = FEW | {"examples": 64, "vary_query": True, "out": tmp_path}
    interp.measure_phases(interventions=scaling(1.0, first := []), **options)
    interp.measure_phases(interventions=scaling(1.0, again := []), **options)
    assert 0 < sum(again) < sum(first) / 4


@pytest.mark.parametrize("experiment", [interp.analyse_gates, interp.attribute_phases])
def test_other_layouts_of_rows_are_checked_too(experiment, tmp_path):
    def run(factor):
        class Shift(interp.Intervention):
            def edits(self, model):
                return {"blocks.0.hook_resid_pre": lambda x, _: x + factor}

        return experiment(out=tmp_path, interventions=Shift(), **FEW)

    assert run(0.0).to_dict() == run(0.0).to_dict()
    with pytest.raises(interp.InterpError, match="holds another run"):
        run(0.5)


def test_a_result_is_not_saved_over_other_rows_of_its_identity(tmp_path):
    one, other = (interp.measure_phases(interventions=scaling(x), **FEW) for x in (1.0, 0.0))
    one.save(tmp_path)
    one.save(tmp_path)
    with pytest.raises(interp.InterpError, match="holds another run"):
        other.save(tmp_path)
    assert len(interp.build_report([one, other, one]).to_dict()["models"][0]["results"]) == 2


@pytest.mark.parametrize(("old", "new"), [(",0,-", ",1,-"), ("logit_diff", "other")])
def test_an_edited_shard_is_refused(model, tmp_path, old, new):
    interp.measure_phases(model, out=tmp_path, **SMALL)
    (shard,) = (tmp_path / "rows").iterdir()
    assert old in shard.read_text()
    shard.write_text(shard.read_text().replace(old, new))
    with pytest.raises(interp.InterpError, match=f"{shard.name} is damaged or was edited"):
        interp.load_result(tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_rerun_keeps_an_older_result_whole_and_adds_nothing_to_it(version, tmp_path):
    saved = Path(__file__).parents[1] / f"fixtures/v{version}/results/measure"
    folder = shutil.copytree(saved, tmp_path / "run")
    with pytest.raises(interp.InterpError, match="holds another run"):
        interp.measure_phases(out=folder, **FEW | {"seed": 5})
    result = interp.measure_phases(out=folder, **FEW | {"examples": 3})
    assert interp.load_result(folder).to_dict() == result.to_dict()
    kept = interp.load_result(folder / f"format-{version}")
    assert kept.to_dict() == interp.load_result(saved).to_dict()
