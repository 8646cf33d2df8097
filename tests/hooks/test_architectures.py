"""A wrapped model equals transformers past every window and scaling threshold, or is refused."""

import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

import interp
from interp.hooks.engine.sweep import sweep
from tests.helpers.models import VOCAB, hf_network, hooked, random_tokens

CLOSE = {"atol": 2e-4, "rtol": 1e-4}
WINDOW = {"sliding_window": 16}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
LOCAL = {"num_local_experts": 3, "num_experts_per_tok": 2}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
LONG = {"short_factor": [1.0] * 4, "long_factor": [1.0, 2.0, 4.0, 8.0]}
ORIGINAL = {"original_max_position_embeddings": 24}


def rope(kind, trained=24, **more):
    scaling = {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0, **more}
    return {"rope_parameters": scaling, "max_position_embeddings": trained}


MODELS = {
    **{name: (name, {}) for name in "llama gpt2 gpt_neox gemma olmo olmo2 cohere helium".split()},
    **{name: (name, {}) for name in "phi glm4 nemotron arcee ernie4_5".split()},
    **{name: (name, WINDOW) for name in "mistral starcoder2 phi3 gemma2".split()},
    **{name: (name, MIXED) for name in "gemma3_text cohere2 olmo3 exaone4 ministral".split()},
    "qwen2": ("qwen2", QWEN),
    "qwen3": ("qwen3", QWEN),
    "qwen2_moe": ("qwen2_moe", QWEN | EXPERTS | {"shared_expert_intermediate_size": 8}),
    "qwen2_moe_full": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 8}),
    "qwen3_moe": ("qwen3_moe", WINDOW | EXPERTS | {"use_sliding_window": True}),
    "mixtral": ("mixtral", WINDOW | LOCAL),
    "phimoe": ("phimoe", WINDOW | LOCAL),
    "gpt_oss": ("gpt_oss", MIXED | LOCAL),
    "granite": ("granite", {"logits_scaling": 3.0, "residual_multiplier": 0.5}),
    "smollm3": ("smollm3", WINDOW | {"use_sliding_window": True, "no_rope_layer_interval": 2}),
    "linear": ("llama", rope("linear")),
    "dynamic": ("llama", rope("dynamic")),
    "yarn": ("qwen2", rope("yarn", **ORIGINAL)),
    "llama3": ("llama", rope("llama3", 96, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    "long_mscale": (
        "phimoe",
        LOCAL | rope("longrope", 96, **LONG, **ORIGINAL, short_mscale=1.0, long_mscale=1.3),
    ),
    "longrope": ("phi3", rope("longrope", 96, **LONG, **ORIGINAL) | ORIGINAL),
}


def network_of(name):
    model_type, changes = MODELS[name]
    return hf_network(model_type, **copy.deepcopy(changes)).requires_grad_(False)


@pytest.fixture(autouse=True)
def _short_segments(monkeypatch):
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 10)


@pytest.mark.parametrize("name", MODELS)
def test_it_equals_transformers_at_every_length(name):
    fresh = network_of(name)
    model = interp.wrap(copy.deepcopy(fresh))
    for length in (70, 25, 24, 13):
        tokens = random_tokens(2, length)
        theirs = copy.deepcopy(fresh)(tokens, use_cache=False).logits
        assert_close(model(tokens), theirs, **CLOSE)
        assert_close(model.run_with_cache(tokens, names_filter="hook_embed")[0], theirs, **CLOSE)
        swept = sweep(model, tokens, [[], [interp.ZeroHead(1, 0, last=1)]])
        assert_close(swept[0], theirs[:, -1], **CLOSE)


@pytest.mark.parametrize("name", MODELS)
def test_half_precision_is_judged_alike(name):
    network = network_of(name)
    assert interp.wrap(network).geometry == interp.wrap(network.bfloat16()).geometry


def test_sinks_count_in_half_precision():
    network, tokens = network_of("gpt_oss"), random_tokens(1, 30)
    for layer in network.model.layers:
        layer.self_attn.sinks.fill_(3)
    theirs = network.bfloat16()(tokens).logits.float()
    assert (interp.wrap(network)(tokens) - theirs).abs().median() < 0.03 * theirs.std()


@pytest.mark.parametrize("name", ["longrope", "dynamic"])
def test_generation_crosses_a_threshold_and_a_batch_may_not(name):
    model = interp.wrap(network_of(name))
    expected = tokens = random_tokens(2, 21)
    for _ in range(8):
        logits = network_of(name)(expected, use_cache=False).logits
        expected = torch.cat([expected, logits[:, -1:].argmax(dim=2)], dim=1)
    assert torch.equal(model.generate(tokens, 8), expected)
    with pytest.raises(interp.InterpError, match="RoPE depends on the length"):
        model(expected, torch.arange(29) < torch.tensor([[29], [20]]))


def test_a_prompt_may_be_as_long_as_the_scaling_allows():
    assert [interp.wrap(network_of(n)).cfg.n_ctx for n in ("linear", "yarn")] == [96, 96]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("model_type", "changes", "cause"),
    [
        ("llama", {"is_causal": False}, "neither causal nor a sliding window"),
        ("doge", {}, "its own attention mask"),
        ("diffllama", {}, "cannot be hooked"),
        ("llama4_text", {"intermediate_size_mlp": 8, "num_local_experts": 2}, "chunked_attention"),
    ],
)
def test_what_we_would_get_wrong_is_refused_in_any_precision(model_type, changes, cause, dtype):
    with pytest.raises(interp.InterpError, match=cause):
        interp.wrap(hf_network(model_type, **changes).to(dtype))


def test_tokens_that_meet_outside_attention_are_noticed_however_faintly():
    network = hf_network("llama").bfloat16()
    mlp = network.model.layers[1].mlp
    mlp.forward = lambda x, forward=mlp.forward: forward(x) + 1e-6 * x.cumsum(dim=1)
    with pytest.raises(interp.InterpError, match="meet outside attention"):
        interp.wrap(network)


def test_a_nested_configuration_with_no_language_model_that_we_know_is_refused():
    tiny = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    text = tiny | {"vocab_size": VOCAB, "head_dim": 4}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=tiny | {"num_attention_heads": 2}
    )
    network = transformers.Gemma3ForConditionalGeneration(config)
    network.config.text_config = config.vision_config
    with pytest.raises(interp.InterpError, match="configuration is nested"):
        interp.wrap(network)


@pytest.mark.parametrize("name", ["llama", "v4"])
@pytest.mark.parametrize("when", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_hook_that_expects_a_cache_gets_an_error(name, when):
    def press(module, arguments, named, *output):
        if (cache := named["past_key_values"]) is not None:
            cache.layers[0].keys = None

    model = hooked(name)
    getattr(model.network.model.layers[0].self_attn, when)(press, with_kwargs=True)
    with pytest.raises(interp.InterpError, match="uses transformers' KV cache"):
        model(random_tokens(1, 8))


def test_a_hook_that_takes_keywords_and_leaves_the_cache_alone_works():
    model, tokens, seen = hooked("llama"), random_tokens(1, 8), []
    clean, attention = model(tokens), model.network.model.layers[0].self_attn
    attention.register_forward_pre_hook(lambda *x: seen.append(set(x[2])), with_kwargs=True)
    assert_close(model(tokens), clean)
    assert "hidden_states" in seen[0]


def test_a_hook_that_could_never_fire_is_refused():
    model = hooked("v4")
    model.network.model.layers[0].register_forward_hook(print)
    with pytest.raises(interp.InterpError, match="DeepseekV4DecoderLayer would never run"):
        model(random_tokens(1, 8))


# These norm their sublayers' outputs, or cap their logits.
NOT_SUMS = {"olmo2", "olmo3", "glm4", "gemma2", "gemma3_text", "exaone4"}
IDS = {"task": "ids", "length": 22, "records": 3, "modulus": 2, "examples": 1, "progress": False}


def without_biases(name):
    network = network_of(name)
    for key, weight in network.named_parameters():
        if key.endswith("bias"):
            weight.zero_()
    return interp.wrap(network)


@pytest.mark.parametrize("name", MODELS)
def test_parts_add_up_or_are_refused(name):
    model, tokens = without_biases(name), random_tokens(1, 9)
    logits, cache = model.run_with_cache(tokens)
    if name in NOT_SUMS:
        for method in ("direct", "tokens"):
            with pytest.raises(interp.InterpError, match="do not add up"):
                interp.attribute_phases(model, method, **IDS)
    else:
        rows = interp.attribute_phases(model, "direct", **IDS).rows
        sizes = rows.value.abs().groupby(rows.condition).mean()
        assert sizes["remainder"] < 1e-3 < sizes.filter(like="mlp").sum()
    if name in NOT_SUMS or not model.cfg.sums_plainly:
        with pytest.raises(interp.InterpError, match="adds up the sublayers"):
            cache.decompose_resid()
    else:
        assert_close(cache.decompose_resid(apply_ln=True).sum(0) @ model.W_U, logits, **CLOSE)
    if name != "gemma2":  # Its W_U gives the logits before their cap.
        assert_close(cache["ln_final.hook_normalized"] @ model.W_U, logits, **CLOSE)
    heads = torch.einsum("bphd,hdm->bpm", cache["blocks.1.attn.hook_z"], model.W_O[1])
    assert_close(heads, cache["blocks.1.hook_attn_out"], **CLOSE)


@pytest.mark.parametrize("name", MODELS)
def test_half_precision_adds_up_alike(name):
    assert interp.wrap(network_of(name).bfloat16()).cfg.additive == (name not in NOT_SUMS)


@pytest.mark.parametrize("name", ["lab", "v4", "v41-engram", "retrofit"])
def test_any_adapters_word_on_its_sum_is_checked(name, monkeypatch):
    interp.attribute_phases(hooked(name), "direct", **IDS)
    model = hooked(name)
    pieces = type(model).compute_pieces
    monkeypatch.setattr(model, "compute_pieces", lambda x: map(torch.tanh, pieces(model, x)))
    with pytest.raises(interp.InterpError, match="do not add up"):
        interp.attribute_phases(model, "direct", **IDS)


def test_a_model_that_cannot_take_rows_in_mid_pass_is_swept_in_whole_passes():
    model, tokens = interp.wrap(hf_network("gpt_bigcode")), random_tokens(2, 9)
    edits = [interp.ZeroHead(0, 1, last=1), interp.ZeroHead(2, 0, last=1)]
    for edit, logits in zip(edits, sweep(model, tokens, [[x] for x in edits]), strict=True):
        with model.intervene(edit):
            assert_close(logits, model(tokens)[:, -1], **CLOSE)
    assert not hooked("llama").whole_passes
