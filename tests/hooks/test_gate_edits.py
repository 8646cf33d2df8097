import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp
from interp.results.base import CLEAN
from tests.helpers.models import hooked, lab_network, original_logits, random_tokens
from tests.helpers.planted import SUITE, flat_circuit, lab_circuit, v4_circuit

TOKENS = random_tokens(2, 27)
CLOSE = {"atol": 1e-4, "rtol": 0}
HALVES = {"stride": 4, "gate": "vector", "payload_maps": "half", "gate_maps": "half", "tied": True}


def under(model, *edits):
    with model.intervene(*edits):
        return model(TOKENS)


def gate_under(model, edit, site="blocks.1.attn.compress_k.hook_gate"):
    with model.intervene(edit):
        return model.run_with_cache(TOKENS, names_filter=site)[1][site]


@pytest.mark.parametrize("name", ["lab", "lab-mixed", "v4"])
def test_shifts_of_0_and_a_window_change_nothing_and_opposite_ones_cancel(name):
    model = hooked(name)
    clean, before = model(TOKENS), model.weights_digest()
    window = max(layer.window for layer in model.geometry)
    for shifts in ([0], [window], [1, -1], [-3, 3]):
        assert torch.equal(under(model, *map(interp.CycleGates, shifts)), clean)
    assert (under(model, interp.CycleGates(1)) - clean).abs().max() > 0.01
    assert model.weights_digest() == before


@pytest.mark.parametrize("shift", [1, -2, 3])
@pytest.mark.parametrize(
    "attention", [{}, {"stride": 6}, {"gate": "vector", "payload_maps": "slot"}]
)
def test_cycling_equals_parameters_permuted_by_hand(shift, attention):
    network = lab_network({"local": 3} | attention).requires_grad_(False)
    source = [(slot - shift) % 8 for slot in range(8)]
    everywhere, one_gate = copy.deepcopy(network), copy.deepcopy(network)
    for name, parameter in everywhere.named_parameters():
        if name.endswith(("gate_map", "gate_bias")):
            parameter.copy_(parameter[source])
    for parameter in one_gate.layers[1].self_attn.compress_v.named_parameters():
        if parameter[0].startswith("gate"):
            parameter[1][..., 1, :] = parameter[1][source][..., 1, :]
    model = interp.wrap(network)
    assert_close(under(model, interp.CycleGates(shift)), original_logits(everywhere, TOKENS))
    edit = interp.CycleGates(shift, where="L1H1", branch="values")
    assert_close(under(model, edit), original_logits(one_gate, TOKENS))


def test_overlapping_windows_with_a_map_for_each_block_cycle_within_blocks():
    network = lab_network(HALVES).requires_grad_(False)
    ours = under(interp.wrap(network), interp.CycleGates(1))
    for block in network.layers:
        bias = block.self_attn.compress_k.gate_bias
        bias.copy_(bias[[3, 0, 1, 2, 7, 4, 5, 6]])
    assert_close(ours, original_logits(network, TOKENS))


@pytest.mark.parametrize(("branch", "part"), [("both", ""), ("indexer", "indexer.")])
def test_cycling_a_v4_equals_rolling_its_position_bias_in_transformers(branch, part):
    model = hooked("v4")
    ours = under(model, interp.CycleGates(1, branch=branch))
    for name, parameter in model.network.named_parameters():
        if name.endswith(f"{part}position_bias"):
            parameter.copy_(parameter.roll(1, dims=0))
    assert_close(ours, model.network(TOKENS).logits, **CLOSE)


@pytest.mark.parametrize("name", ["lab", "v4", "v41"])
def test_uniform_pinned_sharpened_and_rolled_gates(name):
    model, only = hooked(name), {"where": "L1"}
    # The first entry of an overlapping window has empty slots.
    gate = gate_under(model, interp.SharpenGate(1, **only))[:, 1:]
    slots = gate.shape[2]
    assert_close(
        gate_under(model, interp.UniformGate(**only))[:, 1:], torch.full_like(gate, 1 / slots)
    )
    assert (gate_under(model, interp.PinGate(1, **only))[:, 1:, 1] == 1).all()
    assert gate_under(model, interp.PinGate(0, **only)).isfinite().all()
    squared = gate**2 / (gate**2).sum(dim=2, keepdim=True)
    assert_close(gate_under(model, interp.SharpenGate(2, **only))[:, 1:], squared)
    assert_close(gate_under(model, interp.RollGateWeights(1, **only))[:, 1:], gate.roll(1, dims=2))


def test_a_uniform_gate_is_mean_pooling():
    gated, mean = lab_network({"local": 3}), lab_network({"local": 3, "gate": "mean"})
    mean.load_state_dict(gated.state_dict(), strict=False)
    assert_close(under(interp.wrap(gated), interp.UniformGate()), original_logits(mean, TOKENS))


def test_gate_edits_hold_in_the_sweep_engine():
    model, options = hooked("v4"), {"examples": 2, "mode": "zero", "metric": "logprob"}
    with model.intervene(interp.CycleGates(1)):
        swept = interp.ablate_heads(model, "L1H2", **options).rows.logprob
        with model.hooks([("hook_embed", lambda x, hook: None)]):
            plain = interp.ablate_heads(model, "L1H2", **options).rows.logprob
    assert swept.to_numpy() == pytest.approx(plain.to_numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "edit", "message"),
    [
        ("llama", interp.CycleGates(1), "none of its layers pools tokens"),
        ("v41", interp.CycleGates(1), "nothing to cycle.*roll_weights=True"),
        ("v41", interp.UniformGate(where="L2"), "reads layer 1's entries"),
        ("v4", interp.CycleGates(1, where="L0"), "layer 0 has no gated compressor"),
        ("v4", interp.CycleGates(1, where="L1H1"), "KV heads 0-0"),
        ("v4", interp.CycleGates(1, branch="keys"), "with one gate"),
        ("lab", interp.CycleGates(1, branch="indexer"), "no indexer gate"),
        ("lab", interp.PinGate(4), "slots 0-3"),
        ("lab", interp.SharpenGate(-1), "positive"),
        ("lab-mixed", interp.CycleGates(1, where="L2"), "layer 2 .* nothing to cycle"),
        ("lab-mixed", interp.RollGateWeights(1, where="L2"), "nothing to roll"),
    ],
)
def test_an_edit_with_nothing_to_act_on_says_why(model, edit, message):
    with pytest.raises(interp.InterpError, match=message):
        under(hooked(model), edit)


def test_cycling_moves_a_planted_profile_but_not_the_boundary():
    model = lab_circuit([(0, 1), (4, 5), (6, 7)], window=8, stride=8)
    summary = interp.cycle_gates(model, [1, -1], **SUITE | {"modulus": 8, "length": 60}).to_dict()
    assert np.round(summary["clean"]["accuracy"]).tolist() == [1, 0, 0, 0, 1, 0, 1, 0]
    forward = summary["shifts"]["1"]
    assert np.round(forward["predicted"]).tolist() == [0, 1, 0, 0, 0, 1, 0, 1]
    assert np.round(forward["accuracy"]).tolist() == [0, 1, 0, 0, 0, 1, 0, 0]
    assert forward["r2"] > 0.99 > 0.95 > forward["r2_all_phases"]

    change = [
        np.subtract(forward[x], summary["clean"]["accuracy"]) for x in ("accuracy", "predicted")
    ]
    for key, cells in [("r2", slice(1, 7)), ("r2_without_observed_boundary", slice(7))]:
        assert forward[key] == pytest.approx(np.corrcoef(*(x[cells] for x in change))[0, 1] ** 2)


def test_cycling_moves_a_planted_v4_and_finds_no_phase_in_a_flat_model():
    scores = interp.cycle_gates(v4_circuit(), [1, -1], **SUITE).to_xarray().correct.mean("example")
    assert scores.argmax("phase").values.tolist() == [1, 2, 0]
    flat = interp.cycle_gates(flat_circuit(), 2, **SUITE)
    assert (flat.r2, flat.to_xarray().correct.sel(condition=CLEAN).min()) == ({2: None}, 1)
