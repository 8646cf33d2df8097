"""Running a trained compressor on several grids."""

import math

import pytest
import torch
from torch.testing import assert_close

import interp
from interp import ExtraGrids
from interp.hooks.engine.sweep import sweep
from interp.kernels import attention
from interp.kernels.past import Past
from interp.kernels.tap import NO_TAP
from tests.helpers import official, reference, reference_v41
from tests.helpers.models import (
    hooked,
    lab_network,
    random_tokens,
    retrofit_network,
    v4_network,
    v41_network,
)
from tests.helpers.planted import SUITE, lab_circuit
from tests.helpers.reference_retrofit import retrofit_logits

TOKENS = random_tokens(2, 23)
CLOSE = {"atol": 1e-4, "rtol": 0}
# Each with a remedy that fits it.
MENDED = {
    "lab": ExtraGrids(2),
    "lab-mixed": ExtraGrids(3),
    "lab-staggered": ExtraGrids(4, "L1"),
    "retrofit": ExtraGrids(2),
    "v4": ExtraGrids(4, "all"),
    "v41": ExtraGrids(2),
}


def under(model, *edits, tokens=TOKENS):
    with model.intervene(*edits):
        return model(tokens)


@pytest.fixture(params=MENDED, scope="module")
def mended(request):
    return hooked(request.param), MENDED[request.param]


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize(
    "layers",
    [
        {"local": 3},
        {"window": 8, "local": 2, "gate": "vector", "tied": True, "payload_maps": "half"},
        {"window": 6, "offset": 3, "memory": "tail"},
    ],
)
def test_a_lab_model_equals_a_reference_that_pools_each_grid_in_turn(layers, k):
    network = lab_network({"window": 4, "stride": 4} | layers).double().requires_grad_(False)
    tokens = TOKENS[:1, :11]
    expected = reference.reference_logits(network.config, network.state_dict(), tokens[0], k)
    assert_close(under(interp.wrap(network), ExtraGrids(k), tokens=tokens)[0], expected)


@pytest.mark.parametrize("k", [2, 4])
def test_so_does_a_retrofit(k):
    network = retrofit_network(stagger="layers").requires_grad_(False)
    expected = retrofit_logits(network, TOKENS[:, :13], k)
    assert_close(under(interp.wrap(network), ExtraGrids(k))[:, :13], expected, **CLOSE)


def test_so_does_v41_with_the_layers_that_share_its_entries():
    network, tokens = v41_network().requires_grad_(False), TOKENS[:1, :12]
    expected = reference_v41.reference_logits(network, tokens[0], grids=2)
    assert_close(under(interp.wrap(network), ExtraGrids(2), tokens=tokens)[0], expected, **CLOSE)


def v4_entry(module, h, end, theta, dims):
    """Of the eight tokens before ``end``, the older four use the first half of the channels."""
    halves = [(at, at >= end - 4) for at in range(max(0, end - 8), end)]
    payloads, logits = (
        torch.stack([project(at).chunk(2)[half] for at, half in halves])
        for project in (
            lambda at: module.kv_proj(h[at]),
            lambda at: module.gate_proj(h[at]) + module.position_bias[(at - end) % 4],
        )
    )
    pooled = module.kv_norm((logits.softmax(0) * payloads).sum(0))
    return reference_v41.rope(pooled, end - 4, dims, theta)


@pytest.mark.parametrize("k", [2, 4])
def test_so_does_a_layer_of_v4_whose_indexer_keeps_its_top_k(k):
    network = v4_network().requires_grad_(False)
    model, module = interp.wrap(network), network.model.layers[1].self_attn
    with model.intervene(ExtraGrids(k)):
        cache = model.run_with_cache(TOKENS[:1])[1]
    seen = {name.rpartition("hook_")[2]: x[0] for name, x in cache.items() if ".1.attn." in name}
    h, config = cache["blocks.1.ln1.hook_normalized"][0], network.config
    rope = config.compress_rope_theta, config.qk_rope_head_dim
    for t in (0, 2, 9, 22):
        ends = [end for grid in range(0, 4, 4 // k) for end in range(4 - grid, t + 2, 4)]
        keys = {end: v4_entry(module.compressor.indexer, h, end, *rope) for end in ends}
        ends.sort(key=lambda x: -seen["index_weights"][t] @ (seen["index_q"][t] @ keys[x]).relu())
        raw = seen["rot_k"][max(0, t - 4) : t + 1, 0]
        memory = torch.stack([*raw, *(v4_entry(module.compressor, h, x, *rope) for x in ends[:3])])
        weights = (seen["rot_q"][t] @ memory.T * module.scaling).exp()
        weights[:, len(raw) :] /= k
        z = weights @ memory / (weights.sum(1) + module.sinks.exp())[:, None]
        z = torch.stack([reference_v41.rope(head, -t, *rope[::-1]) for head in z])
        assert_close(seen["z"][t], z, **CLOSE)


class Running(torch.nn.Module):
    """Each entry also holds all the earlier ones of its grid."""

    def __init__(self, window, d_model, kv_heads, d_head):
        super().__init__()
        self.project = torch.nn.Linear(window * d_model, kv_heads * d_head)

    def forward(self, windows):
        return self.project(windows.flatten(2)).cumsum(dim=1)


def test_ones_own_pooling_sees_the_earlier_windows_of_its_own_grid_only():
    model = interp.wrap(lab_network({"window": 4, "stride": 4, "local": 3, "gate": Running}))

    def entries(*edits):
        with model.intervene(*edits):
            return model.run_with_cache(TOKENS)[1]["blocks.0.attn.hook_entry_k"]

    both = entries(ExtraGrids(2))
    assert_close(both[:, 1::2], entries(), **CLOSE)
    assert_close(both[:, ::2], entries(interp.ShiftWindows(2)), **CLOSE)


def test_one_grid_changes_nothing_and_more_do(mended):
    model, edit = mended
    clean, changed = model(TOKENS), under(model, edit)
    assert torch.equal(under(model, ExtraGrids(1)), clean)
    assert (changed - clean).abs().max() > 0.01
    assert torch.equal(under(model, edit, edit, ExtraGrids(1)), changed)
    assert torch.equal(model(TOKENS), clean)


def test_it_is_the_same_in_pieces_when_generating_and_with_every_site_watched(mended, monkeypatch):
    model, edit = mended
    with model.intervene(edit, interp.SharpenGate(2), interp.ShiftWindows(1)):
        whole = model.run_with_cache(TOKENS)[0]
        assert_close(model(TOKENS), whole, **CLOSE)
        said = model.generate(TOKENS[:1, :9], max_new_tokens=5)
        assert torch.equal(model(said)[:, 8:-1].argmax(-1), said[:, 9:])
        monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 3)
        assert_close(model(TOKENS), whole, **CLOSE)
    # The order of edits makes no difference.
    assert_close(under(model, interp.ShiftWindows(1), interp.SharpenGate(2), edit), whole, **CLOSE)


def test_a_sweep_takes_it_as_a_variant_and_runs_under_it(mended):
    model, edit = mended
    zero = interp.ZeroHead(1, 0, last=2)
    variants = [[], [edit], [zero], [edit, zero]]
    expected = torch.stack([under(model, *variant)[:, -1] for variant in variants])
    assert_close(sweep(model, TOKENS, variants), expected, **CLOSE)
    with model.intervene(edit):
        assert_close(sweep(model, TOKENS, [[], [zero]]), expected[1::2], **CLOSE)


@pytest.mark.parametrize("name", ["lab", "v4"])
def test_no_pattern_is_built(name, monkeypatch):
    """V4's top 3 of so many entries are gathered."""
    model, tokens = hooked(name), random_tokens(1, 40)
    with model.intervene(ExtraGrids(4)):
        expected = model.run_with_cache(tokens)[0]
        monkeypatch.delattr(attention, "_explicit")
        assert_close(model(tokens), expected, **CLOSE)


def test_streamed_weights_give_the_same_logits(tmp_path):
    widened = interp.wrap(official.write_small(tmp_path))
    streamed = interp.load(tmp_path, device="cpu", dtype=torch.float32, weights="streamed")
    assert_close(under(streamed, ExtraGrids(2)), under(widened, ExtraGrids(2)), **CLOSE)


def test_the_cache_is_what_the_past_really_grows_by(mended):
    model, edit = mended

    def held(length):
        past = Past()
        model.compute(random_tokens(1, length), past, NO_TAP, 1)
        tracks = {id(x): x for x in past.tracks.values()}
        return sum(x.whole().numel() for x in tracks.values())

    with model.intervene(edit):
        assert model.cache_per_token == pytest.approx((held(48) - held(24)) / 24)
        assert model.cache_per_token > model.cfg.cache_per_token


def test_it_takes_the_smallest_stride_unless_layers_are_named():
    def grids(name, edit):
        model = hooked(name)
        with model.intervene(edit):
            return [layer.grids for layer in model.geometry]

    assert grids("v4", ExtraGrids(2)) == [1, 2, 1, 2]
    assert grids("v4", ExtraGrids(2, "all")) == [1, 2, 2, 2]
    assert grids("v4", ExtraGrids(8, where=["L2"])) == [1, 1, 8, 1]
    assert grids("v41", ExtraGrids(2, "L1")) == [1, 2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("lab", (3,), "does not divide.*2, 4"),
        ("lab", (0,), "at least 1"),
        ("lab", (2.0,), "whole number"),
        ("lab", (2, "L1H0"), "L1"),
        ("lab", (2, "L7"), "0, 1"),
        ("v41", (2, "L2"), "layers that do: 1"),
        ("llama", (2,), "no tokens into entries"),
        ("qwen-next", (2,), "no tokens into entries"),
    ],
)
def test_what_cannot_work_is_refused(name, arguments, cause):
    with pytest.raises(interp.InterpError, match=cause):
        under(hooked(name), ExtraGrids(*arguments))


def test_the_scores_that_a_hook_sees_are_the_lowered_ones():
    model, site = hooked("lab"), "blocks.0.attn.hook_entry_scores"
    own = model.run_with_cache(TOKENS)[1][site]
    with model.intervene(ExtraGrids(4)):
        assert_close(model.run_with_cache(TOKENS)[1][site][..., 3::4], own - math.log(4), **CLOSE)


def test_a_run_keeps_the_models_phases_and_records_the_larger_cache():
    clean, mended = (
        interp.measure_phases("v4-mini", interventions=edits, examples=4, progress=False).manifest
        for edits in ([], ["ExtraGrids(4)"])
    )
    assert mended.modulus == clean.modulus
    assert clean.cache_per_token < mended.cache_per_token <= 4 * clean.cache_per_token


def test_knockouts_name_the_layer_of_a_planted_circuit_and_grids_there_mend_its_phases():
    model = lab_circuit()
    layers = interp.ablate_heads(model, "layers", reads="compressed", **SUITE).needed_layers()
    assert layers == ["L1"]
    before, elsewhere, mended = (
        interp.measure_phases(model, interventions=edits, **SUITE).accuracy
        for edits in ([], [ExtraGrids(4, "L0")], [ExtraGrids(4, layers)])
    )
    assert before.min() == elsewhere.min() < 0.2
    assert mended.min() == before.max() == 1


def test_a_layer_that_only_reads_entries_points_to_the_one_that_writes_them():
    asked = {"reads": "compressed", "metric": "logprob", "examples": 8, "progress": False}
    assert interp.ablate_heads("v41-mini", ["L1", "L2"], **asked).needed_layers() == ["L0"]
