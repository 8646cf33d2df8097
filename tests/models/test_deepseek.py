"""V4 against transformers, and V4.1 against a reference, beyond the suite of all adapters."""

import copy
import math
from functools import partial

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as modeling

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels import attention, indexer
from interp.kernels.hadamard import hadamard
from interp.kernels.quantise import qdq4, qdq8
from interp.models.deepseek.config import DeepSeekConfig
from tests.helpers import reference_v41
from tests.helpers.models import hooked, random_tokens, randomised, v4_network, v41_network

CLOSE = {"atol": 1e-4, "rtol": 0}
YARN = {
    "rope_type": "yarn",
    "factor": 16,
    "original_max_position_embeddings": 64,
    "attention_factor": 1.0,
}


@pytest.fixture(scope="module")
def released():
    """Tiny widths, with the released rates, local window and YaRN."""
    settings = v4_network(
        compress_ratios=(0, 4, 128, 4), sliding_window=128, index_topk=16
    ).config.to_dict()
    settings["rope_parameters"]["compress"] |= YARN
    network = transformers.DeepseekV4ForCausalLM(transformers.DeepseekV4Config(**settings))
    return interp.wrap(randomised(network).requires_grad_(False))


@pytest.fixture(scope="module")
def v4():
    return hooked("v4")


@pytest.mark.parametrize("length", [1, 2, 3, 4, 64, 65, 66, 67, 68, 127, 128, 129, 130, 257, 600])
def test_logits_equal_transformers(released, length):
    tokens = random_tokens(1, length)
    assert_close(released(tokens), released.network(tokens).logits, **CLOSE)


@pytest.mark.parametrize("name", ["v4", "v41"])
@pytest.mark.parametrize("sparse_from", [0, 1000])
def test_blockwise_paths_equal_the_explicit_one_with_their_gradients(
    name, sparse_from, monkeypatch
):
    model, tokens = hooked(name).requires_grad_(), random_tokens(2, 45)
    explicit = model.run_with_cache(tokens)[0]
    monkeypatch.setattr(attention, "QUERY_BLOCK", 7)
    monkeypatch.setattr(attention, "SPARSE_FROM", sparse_from)
    monkeypatch.setattr(indexer, "_BLOCK_ELEMENTS", 2000)
    both, weights = (model(tokens), explicit), list(model.parameters())
    assert_close(*both, **CLOSE)
    grads = [torch.autograd.grad(x.sin().mean(), weights, materialize_grads=True) for x in both]
    assert_close(*grads, **CLOSE)


def test_gates_are_those_that_transformers_computes(v4):
    """Slot i < 4 is the older block, through the first half of the channels."""
    _, cache = v4.run_with_cache(random_tokens(1, 14))
    module = v4.network.model.layers[1].self_attn.compressor
    logits = module.gate_proj(cache["blocks.1.ln1.hook_normalized"][0, :12])
    logits = logits + module.position_bias.repeat(3, 1)
    gate = cache["blocks.1.attn.compress_k.hook_gate"][0, :, :, 0]
    assert_close(gate[2], torch.cat([logits[4:8, :16], logits[8:, 16:]]).softmax(0))
    assert_close(gate[0], torch.cat([torch.zeros(4, 16), logits[:4, 16:].softmax(0)]))
    parts = [cache[f"blocks.1.attn.hook_{kind}pattern"].sum(-1) for kind in ("", "entry_", "sink_")]
    assert_close(sum(parts), torch.ones(1, 4, 14))


def test_a_gate_edit_lands_on_its_slot_wherever_a_piece_ends(v4):
    tokens, site = random_tokens(1, 24), "blocks.1.attn.compress_k.hook_gate"
    whole = v4.run_with_cache(tokens, names_filter=site)[1][site]
    for cut in range(5, 14):
        part = v4.run_with_cache(tokens, names_filter=site, positions=slice(cut, None))[1][site]
        assert_close(part, whole[:, cut // 4 :])


def test_left_padding_breaks_transformers_and_not_us(v4):
    tokens = random_tokens(1, 20)
    padded, mask = torch.cat([tokens[:, :4], tokens], 1), (torch.arange(24) >= 4)[None].long()
    alone = v4.network(tokens).logits[:, -1]
    assert (v4.network(padded, attention_mask=mask).logits[:, -1] - alone).abs().max() > 0.01
    assert_close(v4(padded, mask)[:, -1], alone, **CLOSE)


def test_a_sweep_does_not_change_the_past_that_it_forks(v4):
    same = [[interp.ZeroHead(1, 0, last=5)]] * 3
    first, *others = sweep(v4, random_tokens(2, 21), same, elements=1)
    assert all(torch.equal(first, other) for other in others)


def test_the_selection_is_recomputed_or_frozen(v4):
    options = {"examples": 2, "mode": "zero", "positions": 4, "progress": False}
    results = [
        interp.ablate_heads(v4, "L1", selection=s, **options) for s in ("recomputed", "frozen")
    ]
    recomputed, frozen = (r.to_xarray().logprob.sel(condition="L1").values.ravel() for r in results)
    assert abs(recomputed - frozen).max() > 1e-3

    prompts = interp.make_prompts(v4, examples=2)
    tokens, later = prompts.tokens, v4.network.model.layers[3].self_attn
    clean = []
    with later.compressor.indexer.register_forward_hook(lambda *args: clean.append(args[2])):
        v4.network(tokens)

    def zero(module, inputs):
        return (torch.cat([inputs[0][:, :-4], 0 * inputs[0][:, -4:]], dim=1),)

    with (
        v4.network.model.layers[1].self_attn.o_a_proj.register_forward_pre_hook(zero),
        later.compressor.indexer.register_forward_hook(lambda *args: clean[0]),
    ):
        logits = v4.network(tokens).logits[:, -1]
    assert frozen == pytest.approx(logits.log_softmax(1)[range(8), prompts.gold].numpy(), abs=1e-4)


def test_quantise_equals_rounding_inside_transformers(v4, monkeypatch):
    """Every RoPE in transformers' V4 is followed by the reference's rounding, or by none."""
    rotate = modeling.apply_rotary_pos_emb

    def rounding(x, cos, sin):
        x = rotate(x, cos, sin)
        if x.shape[-1] == 8:
            return qdq4(hadamard(x), 8)
        return torch.cat([qdq8(x[..., :12], 4), x[..., 12:]], -1) if x.shape[1] == 1 else x

    tokens = random_tokens(1, 30)
    plain = v4(tokens)
    with v4.intervene(interp.Quantise()):
        ours = v4(tokens)
    with v4.intervene(interp.Quantise(cache=False, indexer=False)):
        assert torch.equal(v4(tokens), plain)
    monkeypatch.setattr(modeling, "apply_rotary_pos_emb", rounding)
    assert_close(ours, v4.network(tokens).logits, **CLOSE)
    assert (ours - plain).abs().max() > 0.01


def plain_fp8(x, block):
    """Each number goes to the nearest E4M3 value under its block's scale, and a tie to the even."""
    grid = [m * 2.0**-9 for m in range(8)] + [
        m * 2.0**e for e in range(-9, 6) for m in range(8, 16)
    ]
    rounded = []
    for numbers in x.bfloat16().reshape(-1, block).tolist():
        scale = 2.0 ** math.ceil(math.log2(max(1e-4, *map(abs, numbers)) / 448))
        for number in numbers:
            _, _, nearest = min(
                (abs(abs(number) / scale - y), n % 2, y) for n, y in enumerate(grid)
            )
            rounded.append(math.copysign(nearest * scale, number))
    return torch.tensor(rounded).reshape(x.shape)


def test_quantise_like_vllm_equals_plain_rounding_inside_transformers(v4, monkeypatch):
    """The indexer has one scale for each key and each head's query, and no Hadamard."""
    rotate, scores = modeling.apply_rotary_pos_emb, []

    def rounding(x, cos, sin):
        x = rotate(x, cos, sin)
        if x.shape[-1] == 8:
            return plain_fp8(x, 8)
        return torch.cat([plain_fp8(x[..., :12], 4), x[..., 12:]], -1) if x.shape[1] == 1 else x

    tokens = random_tokens(1, 30)
    for like in ("reference", "vllm"):
        with v4.intervene(interp.Quantise(like=like)):
            ours, cache = v4.run_with_cache(tokens)
        scores.append(next(x for site, x in cache.items() if site.endswith("hook_index_scores")))
    assert not torch.allclose(*scores, atol=1e-3)
    # The logits show the indexer only through its choice, so its own values are compared too.
    exact = v4.run_with_cache(tokens)[1]
    with v4.intervene(interp.Quantise(cache=False, like="vllm")):
        rounded = v4.run_with_cache(tokens)[1]
    for name in ("hook_index_q", "hook_index_k"):
        site = next(site for site in exact if site.endswith(name))
        assert torch.equal(rounded[site], plain_fp8(exact[site], 8))
    monkeypatch.setattr(modeling, "apply_rotary_pos_emb", rounding)
    assert_close(ours, v4.network(tokens).logits, **CLOSE)

    with pytest.raises(interp.InterpError, match="'vllm'"):
        interp.Quantise(like="sglang")
    with pytest.raises(interp.InterpError, match="V4 alone"):
        interp.measure_phases(hooked("v41"), interventions="Quantise(like='vllm')")


def test_quantise_is_an_option_of_experiments_and_only_for_deepseek(v4):
    result = interp.measure_phases(v4, examples=1, quantise=True)
    assert result.manifest.identity.interventions == (repr(interp.Quantise()),)
    assert not result.rows.equals(interp.measure_phases(v4, examples=1).rows)
    with pytest.raises(interp.InterpError, match="no quantised cache"):
        interp.measure_phases(hooked("lab"), quantise=True)
    with pytest.raises(interp.InterpError, match="no indexer"):
        interp.ablate_heads(hooked("lab"), selection="frozen")


@pytest.mark.parametrize("length", [1, 2, 7, 16])
def test_v41_equals_its_reference(length):
    model, tokens = hooked("v41"), random_tokens(1, length)
    assert_close(
        model(tokens)[0], reference_v41.reference_logits(model.network, tokens[0]), **CLOSE
    )


def test_v41_quantisation_equals_its_reference():
    layout = {
        "kv_source_layer_ids": (0,),
        "index_source_layer_ids": (0,),
        "candidate_source_layer_id": -1,
    }
    model = interp.wrap(
        v41_network(compress_ratios=(2, 2), head_dim=32, **layout).requires_grad_(False)
    )
    rounding = {
        "local": partial(qdq8, block=32),
        "entry": partial(qdq4, block=16, power_of_two=False),
        "index": partial(qdq4, block=8),
    }
    tokens = random_tokens(1, 12)
    with model.intervene(interp.Quantise()):
        expected = reference_v41.reference_logits(model.network, tokens[0], rounding)
        assert_close(model(tokens)[0], expected, **CLOSE)


def test_v41_layers_share_their_sources_entries():
    model = hooked("v41")
    assert [layer.entries_from for layer in model.geometry] == [None, None, 1, 1, None, 4, 4]
    assert [site for site in model.hook_dict if site.endswith("hook_gate")] == [
        "blocks.1.attn.compress_k.hook_gate"
    ]
    with model.hooks([("blocks.1.attn.hook_entry_k", lambda x, hook: 0 * x)]):
        scores = model.run_with_cache(random_tokens(1, 12))[1]["blocks.3.attn.hook_entry_scores"]
    assert set(scores.unique().tolist()) == {0, -torch.inf}


def test_bf16_follows_transformers_and_reads_out_in_fp32(v4):
    network, tokens = copy.deepcopy(v4.network).bfloat16(), random_tokens(1, 12)
    logits, exact = interp.wrap(network)(tokens), v4(tokens)
    assert logits.dtype == torch.float32
    assert (logits - exact).abs().median() < 0.05 * exact.std()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compress_ratios": [0, 2]}, "0, 4 and one larger"),
        ({"kv_source_layer_ids": [0]}, "only deepseek_v41"),
        ({"model_type": "deepseek_v41"}, "0, 1 and 2"),
        ({"model_type": "deepseek_v41", "compress_ratios": [2]}, "layer 0 needs a KV source"),
        ({"qk_rope_head_dim": 3}, "must be even"),
    ],
)
def test_an_impossible_layout_is_refused(changes, message):
    settings = {"model_type": "deepseek_v4", "vocab_size": 9, "compress_ratios": [4]}
    with pytest.raises(interp.InterpError, match=message):
        DeepSeekConfig.parse(settings | changes, "config")
