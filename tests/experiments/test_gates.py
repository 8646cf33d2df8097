import json

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import interp
from interp.checkpoints.locate import locate
from interp.checkpoints.ranges import Checkpoint
from tests.helpers import official
from tests.helpers.hub import serving_hub
from tests.helpers.models import hooked, randomised, v4_network
from tests.helpers.official import UNQUANTISED, build
from tests.helpers.planted import SUITE, V, flat_circuit, lab_circuit, v4_circuit


def test_planted_gates_are_static_one_slot_apart_and_predict_the_knockouts(tmp_path):
    result = interp.analyse_gates(lab_circuit(), out=tmp_path, **SUITE)
    summary = result.to_dict()
    assert summary["gates"]["L1H1 keys"]["mean"] == pytest.approx([0, 0, 1, 0], abs=1e-6)
    assert summary["gates"]["L1H2 keys"]["static_slots"] == pytest.approx(4)
    static = {name for name, gate in result.gates.items() if gate.kind != "uniform"}
    assert static == {"L1H0 keys", "L1H0 values", "L1H1 keys", "L1H1 values"}
    assert [summary["key_to_value_offset"][f"L1H{head}"] for head in range(3)] == [1, 1, None]
    peaks = {"L1H0": {"gate": 0, "knockout": 0}, "L1H1": {"gate": 2, "knockout": 2}}
    assert summary["prediction"]["peak_phases"] == peaks
    assert summary["prediction"]["correlation"] > 0.99
    for folder in (tmp_path, result.save(tmp_path / "copy")):
        assert interp.load_result(folder).to_dict() == summary


def test_a_flat_model_has_no_phase_for_its_gates_to_predict():
    prediction = interp.analyse_gates(flat_circuit(), **SUITE).to_dict()["prediction"]
    assert (prediction["p_value"], prediction["correlation"]) == (1, None)


def test_a_gate_that_picks_by_content_is_not_taken_for_static_or_uniform():
    model = lab_circuit([None])
    # Every slot prefers the token with the highest id.
    model.network.layers[1].self_attn.compress_k.gate_map[:, :V, 0, 0] = torch.arange(V)
    gate = interp.analyse_gates(model, knockouts=False, **SUITE).gates["L1H0 keys"]
    assert (gate.kind, gate.static > 3.5, gate.per_window < 1.2) == ("content-driven", True, True)


def test_channels_with_opposite_preferences_do_not_average_away():
    result = interp.analyse_gates(v4_circuit(), **SUITE)
    gate = result.gates["L0H0 tied"]
    assert (gate.kind, gate.static < 1.2) == ("static", True)
    assert gate.peak_share[5:7] == pytest.approx([0.49, 0.49], abs=0.01)
    assert result.to_dict()["prediction"]["peak_phases"] == {"L0H0": {"gate": 1, "knockout": 1}}
    assert result.to_xarray().weight.sel(gate="L0H0 tied", channel=0, slot=5) == pytest.approx(1)


@pytest.mark.parametrize("name", ["lab-mixed", "v4", "v41"])
def test_every_compressed_architecture_is_analysed_and_drawn(name):
    result = interp.analyse_gates(hooked(name), examples=2)
    for gate in result.gates.values():
        assert gate.weights.sum(axis=1) == pytest.approx(1, abs=1e-4)
        assert 1 <= gate.per_window <= gate.static + 1e-4
    assert "data:image/png" in result._repr_html_()


def assert_biases_are_the_gates_without_content(source, model):
    with model.hooks([(lambda site: site.endswith("gate_content"), lambda x, hook: 0 * x)]):
        measured = interp.analyse_gates(model, knockouts=False, examples=1, length=300).gates
    read = interp.read_gate_biases(source)
    assert read.gates.keys() == measured.keys()
    for name, gate in read.gates.items():
        assert gate.weights == pytest.approx(measured[name].weights, abs=1e-5)
    assert "ignore content" in str(read)


def test_weights_only_reads_a_lab_model_and_transformers_names(default, tmp_path):
    assert_biases_are_the_gates_without_content("default", default)
    network = v4_network()
    official.write_checkpoint(tmp_path, network.config.to_dict(), network.state_dict())
    assert_biases_are_the_gates_without_content(tmp_path, interp.wrap(network))


def test_weights_only_fetches_a_sliver_of_an_official_checkpoint(tmp_path, monkeypatch):
    network = randomised(build(official.SMALL)).bfloat16().requires_grad_(False)
    (folder := tmp_path / "v4").mkdir()
    official.write_checkpoint(folder, UNQUANTISED, official.official_tensors(network))
    with serving_hub(monkeypatch, tmp_path / "cache", {"main": folder}) as fetched:
        assert_biases_are_the_gates_without_content("some/v4", interp.wrap(network.float()))
    assert 0 < fetched.total() < 0.02 * sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.hub
def test_a_tensor_read_by_range_from_the_hub_equals_the_download():
    name = "transformer.ln_f.bias"
    whole = load_file(huggingface_hub.hf_hub_download("distilgpt2", "model.safetensors"))
    read = Checkpoint("distilbert/distilgpt2").read(lambda tensor: tensor == name, progress=False)
    assert np.array_equal(read[name], whole[name])


def test_weights_only_says_when_there_is_nothing_to_read(tmp_path):
    for name in ("default-control", "v41-mini"):
        with pytest.raises(interp.InterpError, match="has no gate biases"):
            interp.read_gate_biases(name)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "deepseek_v4"}))
    (tmp_path / "model.safetensors").write_bytes(
        (locate(None) / "model.safetensors").read_bytes()[:99]
    )
    with pytest.raises(interp.InterpError, match="truncated"):
        interp.read_gate_biases(tmp_path)
