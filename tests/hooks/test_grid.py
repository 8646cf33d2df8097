"""Moving the windows, and cycling gates with their payloads."""

import copy
from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

import interp
from interp.hooks.edits.writing import masked_write
from interp.hooks.engine.sweep import sweep
from interp.kernels.geometry import Geometry
from tests.helpers.models import (
    hooked,
    lab_network,
    original_logits,
    random_tokens,
    retrofit_network,
)

TOKENS = random_tokens(2, 27)
CLOSE = {"atol": 1e-4, "rtol": 0}
COMPRESSED = ["lab", "lab-mixed", "lab-staggered", "retrofit", "v4", "v41"]
BY_SLOT = [
    {"payload_maps": "slot"},
    {"stride": 4, "gate": "vector", "payload_maps": "half", "gate_maps": "half", "tied": True},
    {"gate": "mean", "payload_maps": "half", "payload_bias": True},
    {"stride": 4, "stagger": "heads", "payload_maps": "slot"},
]


def under(model, *edits, tokens=TOKENS):
    with model.intervene(*edits):
        return model(tokens)


def with_payload(shift, **more):
    return interp.CycleGates(shift, payload=True, **more)


EDITS = [(name, interp.ShiftWindows) for name in COMPRESSED] + [("v4", with_payload)]


@pytest.mark.parametrize(("name", "edit"), EDITS)
def test_shift_0_changes_nothing_and_opposite_shifts_cancel(name, edit):
    model = hooked(name)
    clean, geometry = model(TOKENS), model.geometry
    for shifts in ([0], [24], [1, -1], [-3, 3]):
        assert torch.equal(under(model, *map(edit, shifts)), clean)
    assert (under(model, edit(1)) - clean).abs().max() > 0.01
    assert (model.geometry, torch.equal(model(TOKENS), clean)) == (geometry, True)


@pytest.mark.parametrize("shift", [1, -1, 3])
@pytest.mark.parametrize(("name", "edit"), [*EDITS, ("by slot", with_payload)])
def test_a_shift_is_causal_at_every_length_and_in_any_pieces(name, edit, shift, monkeypatch):
    model = interp.wrap(lab_network(BY_SLOT[1])) if name == "by slot" else hooked(name)
    whole = under(model, edit(shift))
    for length in (1, 2, *range(16, 24)):
        assert_close(
            under(model, edit(shift), tokens=TOKENS[:, :length]), whole[:, :length], **CLOSE
        )
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 5)
    assert_close(under(model, edit(shift)), whole, **CLOSE)


@pytest.mark.parametrize("shift", [1, -1, 6])
@pytest.mark.parametrize(
    "attention", [{}, {"window": 6, "offset": 2}, {"gate": "mean"}, {"memory": "tail"}]
)
def test_moving_the_grid_equals_a_model_built_with_that_offset(shift, attention):
    usual = {"window": 4, "stride": 4, "local": 3, "offset": 0} | attention
    moved = usual | {"offset": (usual["offset"] - shift) % 4}
    model = interp.wrap(lab_network(usual))
    assert_close(
        under(model, interp.ShiftWindows(shift)), original_logits(lab_network(moved), TOKENS)
    )
    ours = under(model, interp.ShiftWindows(shift, where="L1"))
    assert_close(ours, original_logits(lab_network([usual, moved]), TOKENS))


def test_moving_a_retrofits_grid_equals_the_plain_reference():
    ours = under(interp.wrap(retrofit_network()), interp.ShiftWindows(1))
    assert_close(ours, original_logits(retrofit_network(offset=3), TOKENS), **CLOSE)


@pytest.mark.parametrize(("name", "stride"), [("v4", 4), ("v41", 2)])
def test_a_deepseeks_moved_windows_pool_what_they_would_a_token_earlier(name, stride):
    model, site = hooked(name), "blocks.1.attn.compress_k.hook_pooled"
    inputs = torch.randn(2, 27, 32, generator=torch.Generator().manual_seed(0))

    def pooled(start, *edits):
        given = interp.PatchSite("blocks.1.ln1.hook_normalized", inputs[:, start:])
        with model.intervene(given, *edits):
            return model.run_with_cache(TOKENS[:, start:], names_filter=site)[1][site]

    moved = pooled(0, interp.ShiftWindows(1))
    assert moved.shape[1] == (27 - 1) // stride + 1
    assert_close(moved[:, 2:], pooled(1)[:, 1:], **CLOSE)


def test_a_layer_that_reads_anothers_entries_moves_with_it():
    model = hooked("v41")
    with model.intervene(interp.ShiftWindows(1, where="L1")):
        assert [layer.offset for layer in model.geometry] == [0, 1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("shift", [1, -2, 5])
@pytest.mark.parametrize("attention", BY_SLOT)
def test_payload_cycling_equals_parameters_permuted_by_hand(shift, attention):
    network = lab_network({"local": 3} | attention)
    permuted = lab_network({"local": 3} | attention | {"payload_maps": "slot", "gate_maps": "slot"})
    weights, source = {}, [(slot - shift) % 8 for slot in range(8)]
    for name, x in network.state_dict().items():
        by_slot = name.endswith(("gate_map", "gate_bias", "payload_map", "payload_bias"))
        weights[name] = x.repeat_interleave(8 // len(x), dim=0)[source] if by_slot else x
    permuted.load_state_dict(weights)
    assert_close(
        under(interp.wrap(network), with_payload(shift)), original_logits(permuted, TOKENS)
    )


def test_with_shared_maps_the_payload_makes_no_difference():
    model = interp.wrap(lab_network({"local": 3, "stride": 4}))
    assert torch.equal(under(model, with_payload(3)), under(model, interp.CycleGates(3)))


def test_half_a_turn_of_a_v4_equals_exchanging_its_halves_in_transformers():
    model = hooked("v4")
    swapped = copy.deepcopy(model.network)
    for name, parameter in swapped.named_parameters():
        if name.startswith(("model.layers.1.", "model.layers.3.")) and "compressor" in name:
            if name.endswith(("kv_proj.weight", "gate_proj.weight")):
                parameter.copy_(parameter.roll(len(parameter) // 2, dims=0))
            elif name.endswith("position_bias"):
                parameter.copy_(parameter.roll(parameter.shape[1] // 2, dims=1))
    ours = under(model, with_payload(4, where=["L1", "L3"]))
    assert_close(ours, swapped(TOKENS).logits, **CLOSE)


def test_a_cycle_is_recorded_with_whether_it_moves_the_payload():
    assert "payload=False" in interp.CycleGates(1).describe()
    assert "payload=True" in with_payload(1).describe()


@pytest.mark.parametrize("name", [*COMPRESSED, "llama", "gpt2", "gpt_neox", "gemma2"])
def test_whole_passes_that_share_their_lower_layers_equal_plain_ones(name, monkeypatch):
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 10)
    model = hooked(name)
    variants = [[interp.ZeroHead(layer, 0)] for layer in range(model.cfg.n_layers)][::-1]
    variants += [[], [interp.PatchSite("blocks.1.hook_resid_pre", model_ones(model))]]
    if name in COMPRESSED:
        variants.append([interp.ShiftWindows(1, where="L2" if name == "lab-mixed" else "L1")])
    with model.intervene(interp.ZeroHead(0, 1)):
        plain = torch.stack([under(model, *variant)[:, -1] for variant in variants])
        assert_close(sweep(model, TOKENS, variants), plain, **CLOSE)


def model_ones(model):
    site = "blocks.1.hook_resid_pre"
    return torch.ones_like(model.run_with_cache(TOKENS, names_filter=site)[1][site])


@pytest.mark.parametrize("name", ["lab", "retrofit", "v4"])
def test_the_layers_below_an_edit_run_once(name):
    model, calls = hooked(name), []

    class Count(interp.Intervention):
        def edits(self, model):
            return {"blocks.0.attn.hook_z": lambda z, remaining: calls.append(1) or z}

    with model.intervene(Count()):
        sweep(model, TOKENS, [[], *([interp.CycleGates(k, where="L1")] for k in (1, 2, 3))])
    assert len(calls) == 1


@dataclass(frozen=True)
class Widen(interp.Intervention):
    def edits(self, model):
        return {}

    def layer_geometries(self, model):
        return {0: replace(model.geometry[0], window=6)}


@pytest.mark.parametrize(
    ("model", "edit", "message"),
    [
        ("llama", lambda: interp.ShiftWindows(1), "no windows to move"),
        ("v41", lambda: interp.ShiftWindows(1, where="L2"), "layers that do: 1$"),
        ("lab", lambda: interp.ShiftWindows(1, where="L9"), "layer 9 has no windows"),
        ("lab", lambda: interp.ShiftWindows(1, where="L1H0"), "share its windows"),
        ("lab", lambda: interp.ShiftWindows(0.5), "not a whole number"),
        ("lab", lambda: interp.ShiftWindows(1, where=[]), "empty"),
        ("lab", Widen, "weights fix"),
        ("v41", lambda: with_payload(1), "nothing to cycle.*windows=True"),
    ],
)
def test_what_cannot_move_says_why_and_leaves_the_model_alone(model, edit, message):
    model = hooked(model)
    geometry = model.geometry
    with pytest.raises(interp.InterpError, match=message):
        under(model, interp.ZeroHead(0), edit())
    assert (model.geometry, model.interventions) == (geometry, ())


def test_an_adapter_that_ignores_its_geometry_is_refused(monkeypatch):
    model = hooked("lab")
    monkeypatch.setattr(model, "follows_geometry", False)
    with pytest.raises(interp.InterpError, match="fixed geometry"):
        under(model, interp.ShiftWindows(1))


def test_a_slots_phase_is_that_of_its_tokens():
    geometry, positions = Geometry(window=6, stride=4, offset=1), torch.arange(8, 20)
    slots = geometry.slot(geometry.entries_after(positions), positions)
    assert geometry.phase(slots).equal(positions % 4)


def test_a_write_lines_up_with_the_keys_that_a_piece_sees():
    site, keys = "blocks.0.attn.hook_pattern", torch.arange(10.0).view(1, 1, 1, 10)
    edit = masked_write("", interp.load("reference"), site, keys, length=10)
    assert edit(torch.zeros(1, 1, 1, 4), torch.tensor([[1]])).flatten().tolist() == [5, 6, 7, 8]
