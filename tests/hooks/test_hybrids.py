"""Ordinary models whose layers differ: in kind, in their heads, or in whose cache they read."""

from contextlib import ExitStack

import pytest
import torch
import transformers
from torch.testing import assert_close

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels.past import Past
from tests.helpers.models import (
    NETWORKS,
    gemma4_network,
    hf_network,
    hooked,
    lfm2_network,
    original_logits,
    qwen35_network,
    random_tokens,
    randomised,
)

CLOSE = {"atol": 1e-4, "rtol": 1e-4, "check_device": False}
IDS = {"task": "ids", "length": 30, "records": 3, "modulus": 2, "examples": 1, "progress": False}
HYBRIDS = ["qwen3.5", "lfm2", "gemma4"]
TOKENS, CUT = random_tokens(2, 31), 24
CHUNKKV = interp.ChunkKV(4, 4, keep=3, cut=CUT)
EXPERTS = {"num_experts": 2, "moe_intermediate_size": 8}
QWEN_EXPERTS = EXPERTS | {"num_experts_per_tok": 1, "shared_expert_intermediate_size": 8}


def large_gemma4():
    """As the larger releases: experts, and in full attention fewer KV heads, with no v_proj."""
    heads = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
    plain = {"num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}
    experts = EXPERTS | {"enable_moe_block": True, "top_k_experts": 1}
    return gemma4_network(**heads | plain | experts, final_logit_softcapping=3.0)


def gemma4_release():
    config = transformers.Gemma4Config(text_config=gemma4_network(pad_token_id=0).config.to_dict())
    return randomised(transformers.Gemma4ForConditionalGeneration(config))


def qwen35_release():
    vision = {"depth": 1, "hidden_size": 8, "num_heads": 2, "intermediate_size": 8, "patch_size": 2}
    config = transformers.Qwen3_5Config(
        text_config=qwen35_network().config.to_dict(),
        vision_config=vision | {"out_hidden_size": 16, "num_position_embeddings": 4},
    )
    return randomised(transformers.Qwen3_5ForConditionalGeneration(config))


@pytest.mark.slow
@pytest.mark.parametrize("build", [lfm2_network, qwen35_release, gemma4_release, large_gemma4])
def test_a_saved_one_loads_also_offloaded_and_in_half_precision(build, tmp_path):
    (network := build()).save_pretrained(tmp_path)
    expected, model = original_logits(network, TOKENS), interp.load(tmp_path)
    offloaded = interp.load(tmp_path, device_map={"": "disk"}, offload=tmp_path / "disk")
    for each in (interp.wrap(network), model, offloaded):
        assert_close(each(TOKENS), expected, **CLOSE)
        assert (each.geometry, each.whole_passes) == (model.geometry, False)
    half = interp.load(tmp_path, dtype=torch.bfloat16)
    assert (half(TOKENS).cpu() - expected).abs().median() < 0.05 * expected.std()
    assert (half.geometry, half.cfg.keys_from) == (model.geometry, model.cfg.keys_from)
    assert 0 < model.active_weights() < sum(x.numel() for x in network.parameters())


@pytest.mark.parametrize("kind", ["qwen3_next", "qwen3_5_moe_text"])
def test_other_hybrids_are_opened_by_what_they_do(kind):
    model, past = interp.wrap(qwen35_network(kind, **QWEN_EXPERTS)), Past()
    pieces = [model.advance(x, past, [], x.shape[1]) for x in TOKENS.split([9, 1, 1, 20], dim=1)]
    assert_close(torch.cat(pieces, dim=1), original_logits(model.network, TOKENS), **CLOSE)


def test_a_module_that_keeps_its_state_otherwise_is_refused_in_half_precision():
    network = lfm2_network().bfloat16()
    module = network.model.layers[2].conv
    module.forward = lambda hidden_states, forward=module.forward, **_: forward(hidden_states)
    with pytest.raises(interp.InterpError, match="cannot keep the state of its Lfm2ShortConv"):
        interp.wrap(network)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_that_is_decided_before_the_weights_are_there(dtype):
    for name in ("lfm2", "qwen3.5"):
        assert interp.wrap(NETWORKS[name]().to("meta", dtype)).heads.recurrent == (2,)
    sizes = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
    with pytest.raises(interp.InterpError, match="cannot keep the state of its BambaMixer"):
        interp.wrap(hf_network("bamba", attn_layer_indices=[1], **sizes).to("meta", dtype))


def test_a_hook_that_takes_keywords_does_not_lose_the_state():
    model = hooked("lfm2")
    expected = model.generate(TOKENS[:, :9], 4)
    model.network.model.layers[2].conv.register_forward_pre_hook(lambda *_: None, with_kwargs=True)
    model.advance(expected[:, :9], past := Past(), [], 1)
    assert_close(model.advance(expected[:, 9:], past, [], 4), model(expected)[:, 9:], **CLOSE)


def evicted(network, selections):
    """transformers' logits, if after the cut these layers read only these chunks before it."""
    at = torch.arange(TOKENS.shape[1])
    with ExitStack() as stack:
        for layer, chosen in selections.items():
            kept = (at[:, None] // CHUNKKV.chunk == chosen[:, None]).any(dim=-1) | (at >= CUT)
            read = (at <= at[:, None]) & (kept[:, None] | (at[:, None] < CUT))
            mask = {"attention_mask": torch.zeros(read.shape).where(read, -torch.inf)[:, None]}
            module = network.model.layers[layer].self_attn
            stack.enter_context(
                module.register_forward_pre_hook(
                    lambda _, x, named, mask=mask: (x, named | mask), with_kwargs=True
                )
            )
        return original_logits(network, TOKENS)


@pytest.mark.parametrize("name", HYBRIDS)
def test_chunkkv_evicts_from_each_cache_of_full_attention_once(name):
    model = hooked(name)
    owners = {1: 1, 3: 1} if name == "gemma4" else {0: 0, 1: 1, 3: 3}
    with model.intervene(CHUNKKV):
        assert [i for i, layer in enumerate(model.geometry) if layer.stride] == [*owners]
        logits, cache = model.run_with_cache(TOKENS, names_filter=lambda x: "selection" in x)
    assert len(cache) == len({*owners.values()})
    chosen = {i: cache[f"blocks.{j}.attn.indexer.hook_selection"][:, -1] for i, j in owners.items()}
    assert_close(logits, evicted(model.network, chosen), **CLOSE)
    assert (logits - model(TOKENS)).abs().max() > 0.01


@pytest.mark.parametrize("name", HYBRIDS)
@pytest.mark.parametrize("scheme", [CHUNKKV, interp.Quest(4, 2, cut=CUT)], ids=str)
def test_under_a_scheme_a_sweep_equals_plain_passes(name, scheme):
    model = hooked(name)
    heads = [[interp.ZeroHead(layer, 0, last=2)] for layer in (0, 1, 3)]
    variants = [[], *heads, [interp.SetBudget(2)], [interp.ShiftWindows(1)]]
    with model.intervene(scheme):
        for variant, logits in zip(variants, sweep(model, TOKENS, variants), strict=True):
            with model.intervene(*variant):
                assert_close(logits, model(TOKENS)[:, -1], **CLOSE)


@pytest.mark.slow
def test_a_measurement_says_that_a_scheme_leaves_recurrent_layers_alone():
    with hooked("lfm2").intervene(interp.ChunkKV(2, 2, keep=3, cut=-3)) as model:
        assert "Recurrent layers" in str(interp.measure_phases(model, **IDS))


def test_a_gated_heads_output_is_what_its_projection_reads():
    model = hooked("qwen3.5")
    attention, seen = model.network.model.layers[1].self_attn, []
    with attention.o_proj.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        original_logits(model.network, TOKENS)
    cache = model.run_with_cache(TOKENS)[1]
    assert_close(cache["blocks.1.attn.hook_z"].flatten(2), seen[0], **CLOSE)
    h = model.network.model.layers[1].input_layernorm(cache["blocks.1.hook_resid_pre"])
    q = torch.einsum("bpm,hmd->bphd", h, model.blocks[1].attn.W_Q)
    assert_close(cache["blocks.1.attn.hook_q"], q, **CLOSE)
    with pytest.raises(interp.InterpError, match=r"recurrent layers.* do not add up"):
        interp.attribute_phases(model, "direct", **IDS)


def test_an_edit_of_a_shared_cache_reaches_all_its_readers():
    model = hooked("gemma4")
    assert model.cfg.keys_from == {2: 0, 3: 1}
    assert "blocks.3.attn.hook_v" not in model.site_axes
    hook = ("blocks.1.attn.hook_v", lambda x, hook: 0 * x)
    assert not model.run_with_cache(TOKENS, fwd_hooks=[hook])[1]["blocks.3.attn.hook_z"].any()


def test_layers_with_equal_weights_do_not_pass_for_sharing():
    network = NETWORKS["llama"]().requires_grad_(False)
    for layer in network.model.layers:
        layer.self_attn.k_proj.weight.zero_(), layer.self_attn.v_proj.weight.zero_()
    assert not interp.wrap(network).cfg.keys_from


def test_each_layer_has_its_own_sizes_of_heads():
    model = interp.wrap(large_gemma4().requires_grad_(False))
    assert [model.blocks[i].attn.W_K.shape for i in (0, 1)] == [(2, 16, 4), (1, 16, 8)]
    assert model.cfg.cache_by_layer == (0, 16, 0, 16)
    with pytest.raises(interp.InterpError, match="take it by layer"):
        _ = model.W_O
    with pytest.raises(interp.InterpError, match="differ in their KV heads"):
        interp.ablate_heads(model, "L0H0", unit="kv", **IDS)
    patched = interp.attribute_phases(model, "patch", sites=["attn.hook_v"], **IDS)
    assert {"L0KV1", "L1KV0", "L1KV1"} & {*patched.rows.condition} == {"L0KV1", "L1KV0"}
