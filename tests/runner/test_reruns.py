"""A folder holds the rows of one run, whatever changed before the command was run again."""

import shutil
import time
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


def test_a_run_under_a_global_hook_is_not_resumed(model, tmp_path):
    interp.measure_phases(model, out=tmp_path, **SMALL)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        refused(model, tmp_path)


@pytest.mark.parametrize(("old", "new"), [(",0,-", ",1,-"), ("logit_diff", "other")])
def test_an_edited_shard_is_refused(model, tmp_path, old, new):
    interp.measure_phases(model, out=tmp_path, **SMALL)
    (shard,) = (tmp_path / "rows").iterdir()
    assert old in shard.read_text()
    shard.write_text(shard.read_text().replace(old, new))
    with pytest.raises(interp.InterpError, match=f"{shard.name} is damaged or was edited"):
        interp.load_result(tmp_path)


def test_an_unfinished_run_of_format_1_goes_on_with_a_warning(tmp_path):
    saved = Path(__file__).parents[1] / "fixtures/v1/results/measure"
    folder = shutil.copytree(saved, tmp_path / "run")
    shutil.rmtree(folder / "rows")
    with pytest.warns(UserWarning, match="old hash"):
        result = interp.measure_phases(out=folder, **FEW)
    assert result.accuracy.tolist() == interp.load_result(saved).accuracy.tolist()
    assert interp.load_result(folder).to_dict() == result.to_dict()
