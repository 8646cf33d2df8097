"""GLM-5.3-Flash and MiniMax-M3, and what they share with Qwen, beyond every adapter's suite."""

import json
import threading

import pytest
import torch
import transformers
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels import indexer
from interp.kernels.geometry import Geometry
from interp.kernels.past import CachedSequence, Past, tile
from interp.models.recurrent import RecurrentState
from tests.helpers.models import (
    NETWORKS,
    glm_network,
    hooked,
    minimax_network,
    original_logits,
    random_tokens,
    randomised,
)

CLOSE = {"atol": 1e-4, "rtol": 0, "check_device": False}
FEW = {"examples": 1, "metric": "logprob", "progress": False}
IDS = {"task": "ids", "length": 40, "records": 3, "examples": 1, "progress": False}
SELECTORS = ["glm", "minimax", "qwen-next"]
TOKENS = random_tokens(2, 43)
GATE = "blocks.0.attn.indexer.compress.hook_gate"


@pytest.fixture(scope="module")
def glm():
    return hooked("glm")


@pytest.fixture(scope="module")
def minimax():
    return hooked("minimax")


def minimax_release():
    vision = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "patch_size": 2}
    config = transformers.MiniMaxM3VLConfig(
        text_config=minimax_network().config.to_dict(),
        vision_config=vision | {"num_attention_heads": 1},
        projector_hidden_size=8,
    )
    return randomised(transformers.MiniMaxM3SparseForConditionalGeneration(config))


@pytest.mark.parametrize("name", SELECTORS)
def test_it_equals_transformers_whole_in_pieces_and_from_two_forks(name):
    model, past = hooked(name), Past()
    expected = original_logits(model.network, TOKENS)
    assert_close(model(TOKENS), expected, **CLOSE)
    parts = TOKENS[:, :-1].split([1, 21, 1, 1, 1, 17], dim=1)
    pieces = [model.advance(x, past, [], x.shape[1]) for x in parts]
    assert_close(torch.cat(pieces, dim=1), expected[:, :-1], **CLOSE)
    for _ in range(2):
        assert_close(model.advance(TOKENS[:, -1:], past.fork(), [], 1), expected[:, -1:], **CLOSE)
    with model.intervene(interp.KeepAll()):
        assert (model(TOKENS) - expected).abs().max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("build", [glm_network, minimax_network, minimax_release])
def test_a_saved_one_loads_also_offloaded_and_in_half_precision(build, tmp_path):
    (network := build()).save_pretrained(tmp_path)
    expected = original_logits(network, TOKENS)
    assert_close(interp.wrap(network)(TOKENS), expected, **CLOSE)
    assert_close(interp.load(tmp_path)(TOKENS), expected, **CLOSE)
    offloaded = interp.load(tmp_path, device_map={"": "disk"}, offload=tmp_path / "disk")
    forwards = [vars(x).get("forward") for x in offloaded.network.modules()]
    for _ in range(2):
        assert_close(offloaded(TOKENS), expected, **CLOSE)
    assert [vars(x).get("forward") for x in offloaded.network.modules()] == forwards
    assert all(weight.is_meta for weight in offloaded.network.parameters())
    half = interp.load(tmp_path, dtype=torch.bfloat16)
    assert half.dtype == torch.bfloat16
    assert (half(TOKENS).cpu() - expected).abs().median() < 0.05 * expected.std()


@pytest.mark.parametrize("name", SELECTORS)
def test_a_hook_on_a_layer_runs_and_one_on_its_indexer_is_refused(name):
    model, seen = hooked(name), []
    layer = model.network.get_decoder().layers[-1]
    with layer.register_forward_hook(lambda *x: seen.append(1), with_kwargs=True):
        assert_close(model(TOKENS), original_logits(model.network, TOKENS), **CLOSE)
    assert seen == [1, 1]
    refused = pytest.raises(interp.InterpError, match="would never run")
    with layer.self_attn.indexer.register_forward_hook(print), refused:
        model(TOKENS)


@pytest.mark.parametrize("name", SELECTORS)
def test_the_middle_of_a_layer_replaces_all_before_it(name):
    model, site = hooked(name), "blocks.0.hook_resid_mid"
    expected, cache = model.run_with_cache(TOKENS[:1], names_filter=site)
    hooks = [("blocks.0.hook_resid_pre", lambda x, hook: -x), (site, lambda x, hook: cache[site])]
    if name == "glm":  # Its next layer reads the tokens that this one chose.
        hooks[0] = ("blocks.0.hook_attn_out", hooks[0][1])
    assert_close(model.run_with_hooks(TOKENS[:1], fwd_hooks=hooks), expected, **CLOSE)


def test_qwen_has_all_its_sites():
    names = """hook_resid_pre hook_ple_out attn_hc.hook_post_mix ln1.hook_normalized
        recurrent.hook_z hook_attn_out hook_resid_mid mlp_hc.hook_post_mix ln2.hook_normalized
        hook_mlp_out hook_resid_post"""
    attention = """hook_q hook_rot_q hook_k hook_rot_k hook_v indexer.compress.hook_payload
        indexer.compress.hook_pooled indexer.hook_index_k indexer.hook_index_q
        indexer.hook_index_scores indexer.hook_selection hook_attn_scores hook_pattern
        hook_local_z hook_output_gate hook_z hook_result"""
    sites = hooked("qwen-next").site_axes
    for scope, expected in (("blocks.2.", names), ("blocks.3.attn.", attention)):
        assert [x.removeprefix(scope) for x in sites if x.startswith(scope)] == expected.split()


def test_a_second_thread_is_refused(minimax):
    errors = []

    def run():
        with pytest.raises(interp.InterpError, match="another thread") as caught:
            minimax(TOKENS)
        errors.append(caught)

    def meanwhile(x, hook):
        (thread := threading.Thread(target=run)).start()
        thread.join()

    minimax.run_with_hooks(TOKENS, fwd_hooks=[("blocks.1.attn.hook_z", meanwhile)])
    assert len(errors) == 1


@pytest.mark.parametrize("name", SELECTORS)
def test_left_padding_does_not_move_the_grid(name):
    model, padded = hooked(name), TOKENS.clone()
    padded[1, :3] = -100
    assert_close(model(padded)[1, 3:], original_logits(model.network, TOKENS[1:, 3:])[0], **CLOSE)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: glm_network(index_kpool_always_select_tail=False), "nothing to read"),
        (lambda: glm_network(indexer_types=["full"] * 3 + ["shared"]), "layer 3 shares"),
        (lambda: minimax_network(index_n_heads=1), "each KV head"),
        (
            lambda: minimax_network(rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
            "depends on the prompt's length",
        ),
    ],
)
def test_what_we_would_get_wrong_is_refused(build, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.wrap(build())


# GLM


def test_its_recurrent_module_is_not_taken_for_attention(glm):
    assert hasattr(glm.network.get_decoder().layers[2], "self_attn")
    assert glm.heads.recurrent == (2,)
    assert "blocks.2.recurrent.hook_z" in glm.site_axes
    assert glm.weight("blocks.2.attn", "W_O") is None


def test_a_convolution_that_edits_the_past_in_place_fails_the_check(glm, monkeypatch):
    def stored(self, layer, state_idx=0):
        track = self.past.tracks.get(("convolved", layer, state_idx))
        return None if track is None else tile(track.whole(), self.batch).movedim(1, -1)

    monkeypatch.setattr(RecurrentState, "get_conv_state", stored)
    # However little the logits move, as in half precision.
    monkeypatch.setattr("interp.hooks.analyses.checks.rounding", lambda model: 10)
    monkeypatch.setattr("interp.hooks.analyses.checks._idle_sites", lambda *_: "")
    check = interp.check_model(glm, TOKENS[:1, :20], progress=False)
    assert "fork" in check.faults["the same in pieces"]


def test_only_the_latent_is_cached(glm):
    glm.advance(TOKENS, past := Past(), [], 1)
    attention = glm.network.get_decoder().layers[0].self_attn
    assert past.tracks[attention, "keys"] is past.tracks[attention, "values"]
    assert past.tracks[attention, "keys"].whole().shape == (2, 43, 1, attention.kv_lora_rank)


def test_its_gates_and_its_choice_are_those_of_transformers(glm):
    module, seen = glm.network.get_decoder().layers[0].self_attn.indexer, []
    with module.register_forward_hook(lambda _, __, tokens: seen.append(tokens)):
        original_logits(glm.network, TOKENS)
    cache = glm.run_with_cache(TOKENS)[1]
    for layer in (0, 1):
        read = cache[f"blocks.{layer}.attn.hook_pattern"][:, 0] > 0
        assert read.equal(indexer.times_chosen(seen[0], 43) > 0)
    h = cache["blocks.0.ln1.hook_normalized"][:, :40].unflatten(1, (10, 4))
    logits = h @ module.index_kpool_compress_gate.T + module.index_kpool_compress_ape
    assert_close(cache[GATE][:, :, :, 0], logits.softmax(dim=2))


def test_cycling_its_gates_equals_rolling_their_biases(glm):
    rolled = glm_network().requires_grad_(False)
    for name, bias in rolled.named_parameters():
        if name.endswith("compress_ape"):
            bias.copy_(bias.roll(1, dims=0))
    with glm.intervene(interp.CycleGates(1)):
        cycled = glm(TOKENS)
    assert_close(cycled, original_logits(rolled, TOKENS), **CLOSE)
    assert (cycled - glm(TOKENS)).abs().max() > 0.1


def test_a_shared_choice_serves_rows_that_join_after_it_and_passes_that_start_there(glm):
    selection = "blocks.0.attn.indexer.hook_selection"
    first = interp.PatchSite(selection, torch.tensor([[[0, 1]]]).int(), last=1)
    for variants in (
        [[first], [interp.ZeroHead(1, 0, last=1)], [interp.ZeroHead(1, 1, last=1)]],
        [[interp.ZeroHead(1, 0)], [interp.ZeroHead(1, 1)], [interp.ZeroHead(3, 0)]],
    ):
        for variant, logits in zip(variants, sweep(glm, TOKENS, variants), strict=True):
            with glm.intervene(*variant):
                assert_close(logits, glm(TOKENS)[:, -1], **CLOSE)


def test_a_layer_that_shares_a_choice_moves_with_its_owner(glm):
    with glm.intervene(interp.ShiftWindows(1, where="L0")):
        assert [layer.offset for layer in glm.geometry] == [3, 3, 0, 0]


def test_its_block_comes_from_its_configuration():
    model = interp.wrap(glm_network(index_kpool=16, index_topk=16))
    assert (model.geometry[0].stride, model.geometry[0].topk) == (16, 1)
    assert_close(model(TOKENS), original_logits(model.network, TOKENS), **CLOSE)


@pytest.mark.slow
def test_gates_finds_a_planted_slot_from_activations_and_from_the_weights_alone(tmp_path):
    network = glm_network().requires_grad_(False)
    for layer, slot in ((0, 1), (3, 2)):
        network.get_decoder().layers[layer].self_attn.indexer.index_kpool_compress_ape[slot] += 9
    network.save_pretrained(tmp_path)
    measured = interp.analyse_gates(interp.wrap(network), **IDS)
    for result in (measured, interp.read_gate_biases(tmp_path, progress=False)):
        assert "1 (100)" in next(x for x in str(result).splitlines() if "L0H0 indexer" in x)
        assert "2 (100)" in next(x for x in str(result).splitlines() if "L3H0 indexer" in x)


@pytest.mark.slow
def test_cycling_and_selection_run_and_what_needs_pooled_values_is_refused(glm):
    cycled = interp.cycle_gates(glm, [1], metric="logprob", **IDS)
    assert cycled.manifest.modulus == 4
    assert cycled.rows.groupby("condition").logprob.mean().nunique() == 2
    selected = interp.attribute_phases(glm, "selection", **FEW)
    assert selected.rows.groupby("condition").logprob.mean().nunique() > 2
    with pytest.raises(interp.InterpError, match="pools only index keys"):
        interp.ablate_heads(glm, "L0S3", **IDS)
    with pytest.raises(interp.InterpError, match="pools only index keys"):
        interp.rebalance_heads(glm, **IDS | {"examples": 16})


# MiniMax


@pytest.mark.parametrize("local", [0, 1, 2])
def test_each_kv_head_chooses_as_in_transformers(local):
    model, seen = interp.wrap(minimax_network(index_local_blocks=local, index_topk_blocks=3)), []
    module = model.network.model.layers[1].self_attn.indexer
    with module.register_forward_hook(lambda _, __, blocks: seen.append(blocks.transpose(1, 2))):
        expected = original_logits(model.network, TOKENS)
    logits, cache = model.run_with_cache(TOKENS)
    chosen = cache["blocks.1.attn.indexer.hook_selection"]
    assert chosen.sort().values.equal(seen[0].sort().values.int())
    assert not chosen[:, :, 0].sort().values.equal(chosen[:, :, 1].sort().values)
    own = (chosen == torch.arange(43)[:, None, None] // 4).any(dim=-1)
    assert own.all() == (local > 0)
    assert_close(logits, expected, **CLOSE)
    assert_close(model(TOKENS), expected, **CLOSE)


@pytest.mark.parametrize("offset", [0, 3])
def test_its_scores_go_a_few_queries_at_a_time(offset, monkeypatch):
    draws, geometry = torch.Generator().manual_seed(0), Geometry(4, 4, offset)
    q, k = (torch.randn(2, *shape, 8, generator=draws) for shape in ((40, 3), (50, 1)))
    sizes, product = [], indexer.shared_product
    monkeypatch.setattr(indexer, "_BLOCK_ELEMENTS", 1)
    monkeypatch.setattr(
        indexer, "shared_product", lambda x, y: sizes.append(x.shape[2]) or product(x, y)
    )
    scores = indexer.best_token_scores(q, CachedSequence(k.split([7, 43], dim=1)), geometry)
    expected = torch.full_like(scores, -torch.inf)
    for t in range(40):
        for key in range(t + 11):
            best = expected[:, t, :, (key + offset) // 4]
            best.copy_(best.maximum((q[:, t] * k[:, key]).sum(dim=-1)))
    assert_close(scores, expected)
    assert max(sizes) == 8


def test_only_its_indexer_does_more_work_for_a_later_query(minimax):
    def operations(position):
        minimax.advance(random_tokens(1, position), past := Past(), [], 1)
        with FlopCounterMode(display=False) as counter:
            minimax.advance(TOKENS[:1, :1], past, [], 1)
        return counter.get_flop_counts()

    early, late = (operations(x) for x in (40, 400))
    (layer,) = (name for name in late if name.endswith("DecoderLayer"))
    # Two indexers have 2 heads of 8 channels, and the first layer's attention is dense.
    assert sum(late[layer].values()) - sum(early[layer].values()) <= 360 * (2 * 32 + 4 * 4 * 8)


def test_its_logits_are_a_sum_of_parts(minimax):
    rows = interp.attribute_phases(minimax, "direct", **IDS).rows
    sizes = rows.value.abs().groupby(rows.condition).mean()
    assert sizes["remainder"] < 1e-3 < sizes.filter(like="mlp").sum()
    with pytest.raises(interp.InterpError, match="no gates"):
        interp.analyse_gates(minimax, **IDS)


def test_with_no_layer_that_selects_it_is_an_ordinary_model():
    model = interp.wrap(minimax_network(layer_types=None))
    assert (model.takes_schemes, model.geometry) == (True, (Geometry(),) * 3)


@pytest.mark.parametrize("first_blocks", [0, 1])
def test_the_releases_own_settings_are_read_or_refused(first_blocks, tmp_path):
    NETWORKS["minimax"]().save_pretrained(tmp_path)
    settings = json.loads((path := tmp_path / "config.json").read_text())
    del settings["layer_types"]
    sparse = {"sparse_attention_freq": [0, 1, 1], "sparse_init_block": first_blocks}
    path.write_text(json.dumps(settings | {"sparse_attention_config": sparse}))
    if first_blocks:
        with pytest.raises(interp.InterpError, match="sparse_init_block"):
            interp.load(tmp_path)
    else:
        assert [layer.stride for layer in interp.load(tmp_path).geometry] == [0, 4, 4]
