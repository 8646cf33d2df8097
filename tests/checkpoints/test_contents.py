"""The model that runs is the one that was given, or the load is refused and says why."""

import json
import shutil
import sys

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import interp
from interp import InterpError
from interp.checkpoints import digests, download, pretrained
from interp.checkpoints.locate import bundled_models
from interp.models.retrofit.checkpoint import new_retrofit
from interp.models.retrofit.config import RetrofitConfig
from tests.helpers import official
from tests.helpers.hub import serving_hub
from tests.helpers.models import (
    VOCAB,
    hf_network,
    qwen_network,
    random_tokens,
    randomised,
    v4_network,
)

CLOSE = {"atol": 2e-4, "rtol": 0, "check_device": False}
TOKENS = random_tokens(2, 14)
IDS = {"task": "ids", "length": 40, "records": 3, "modulus": 2, "examples": 1, "progress": False}
GB = 10**9


def tuned(network, **more):
    targets = ["q_proj", "o_proj", "lm_head", "embed_tokens"]
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False, **more)
    return peft.get_peft_model(network, config).eval().requires_grad_(False)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(path, edit):
    save_file(edit(load_file(path)), path, metadata={"format": "pt"})


@pytest.fixture
def base(tmp_path):
    hf_network("llama").save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def adapter(base):
    """Its folder, and the logits that PEFT gives."""
    model = tuned(transformers.AutoModelForCausalLM.from_pretrained(base))
    model.save_pretrained(folder := base.with_name("adapter"))
    return folder, model(TOKENS).logits


@pytest.mark.parametrize("beside", [False, True])
def test_an_adapter_in_a_folder_is_applied(base, adapter, beside):
    folder, logits = adapter
    if beside:
        shutil.copytree(base, folder, dirs_exist_ok=True)
        shutil.rmtree(base)
    assert_close(interp.load(folder)(TOKENS), logits, **CLOSE)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: x.rename(x.with_suffix(".bin")), "adapter file adapter_model.bin"),
        (lambda x: x.with_name("adapter_config.json").unlink(), "adapter file adapter_model"),
        (lambda x: shutil.copy(x, x.with_name("second_lora.safetensors")), "second_lora"),
        (
            lambda x: edit_tensors(x, lambda t: t | {"v_head.weight": torch.ones(1)}),
            "v_head.weight",
        ),
        (lambda x: edit_tensors(x, lambda t: {k: t[k] for k in t if "q_proj" not in k}), "lacks"),
    ],
)
@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_that_would_not_be_applied_whole_is_refused(adapter, spoil, words):
    spoil(adapter[0] / "adapter_model.safetensors")
    with pytest.raises(InterpError, match=words):
        interp.load(adapter[0])


def test_an_adapter_needs_peft_and_an_ordinary_model(adapter, tmp_path, monkeypatch):
    shutil.copytree(bundled_models()["v4-mini"], tmp_path / "v4")
    shutil.copytree(adapter[0], tmp_path / "v4", dirs_exist_ok=True)
    with pytest.raises(InterpError, match="merge it"):
        interp.load(tmp_path / "v4")
    with pytest.raises(InterpError, match="merge it"):
        interp.wrap(
            peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["q_b_proj"]), v4_network())
        )
    prompted = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InterpError, match="acts on the prompt"):
        interp.wrap(peft.get_peft_model(hf_network("llama"), prompted))
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InterpError, match="pip install peft"):
        interp.load(adapter[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_weights_that_we_expose_include_the_adapters(dtype):
    network = tuned(hf_network("llama").to(dtype), lora_dropout=0.5)
    model, logits = interp.wrap(network), network(TOKENS).logits.float()
    network.train()
    found = {name: getattr(model, name) for name in ("W_E", "W_U", "W_Q", "W_O")}
    assert_close(model(TOKENS), logits, atol=2e-4 if dtype == torch.float32 else 0.5, rtol=0)
    merged = interp.wrap(network.eval().merge_and_unload())
    rounding = max(1e-5, 2 * torch.finfo(dtype).eps)
    for name, weight in found.items():
        assert_close(
            weight, getattr(merged, name), atol=rounding * float(weight.abs().max()), rtol=0
        )


def test_which_adapters_are_on_is_part_of_a_runs_identity(tmp_path):
    network = tuned(hf_network("llama"))
    network.add_adapter("other", network.peft_config["default"])
    model = interp.wrap(network)
    interp.measure_phases(model, out=tmp_path, **IDS)
    with network.disable_adapter(), pytest.raises(InterpError, match="another run"):
        interp.measure_phases(model, out=tmp_path, **IDS)
    network.set_adapter("other")
    with pytest.raises(InterpError, match="another run"):
        interp.measure_phases(model, out=tmp_path, **IDS)
    network.set_adapter("default")
    interp.measure_phases(model, out=tmp_path, **IDS)


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("model.layers.0.self_attn.q_proj.weight_scale", True),
        ("model.layers.0.self_attn.q_proj.lora_A.weight", True),
        ("model.layers.3.mlp.up_proj.weight", True),
        ("model.layers.0.self_attn.q_proj.bias", True),
        ("model.layers.0.self_attn.rotary_emb.inv_freq", False),
        ("vision_tower.blocks.0.weight", False),
        ("mtp.0.norm.weight", False),
    ],
)
@pytest.mark.slow
def test_every_tensor_is_used_or_known_not_to_matter(base, tmp_path, name, matters):
    edit_tensors(base / "model.safetensors", lambda t: t | {name: torch.ones(1)})
    (v4 := tmp_path / "v4").mkdir()
    stored = official.quantised(
        official.official_tensors(official.small_network()), True, torch.float8_e8m0fnu
    )
    official.write_checkpoint(
        v4, official.SMALL, stored | {name.replace(".3.", ".9."): torch.ones(1)}
    )
    for folder in (base, v4):
        if matters:
            with pytest.raises(InterpError, match="no place for"):
                interp.load(folder)
        else:
            interp.load(folder)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"quantization_config": {"quant_method": "exl2", "bits": 4}}, "exl2"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "awq"),
        ({"quantization_config": {"quant_method": "fp8", "moe_quant_algo": "NVFP4"}}, "NVFP4"),
        ({"quantization_config": {"load_in_4bit": True}}, "bitsandbytes"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
    ],
)
@pytest.mark.parametrize("is_v4", [False, True])
def test_a_quantisation_that_we_cannot_read_is_refused_before_its_download(
    base, tmp_path, monkeypatch, settings, name, is_v4
):
    if is_v4:
        (base / "config.json").write_text(json.dumps(official.UNQUANTISED))
        shutil.copy(bundled_models()["code-mini"] / "tokenizer.json", base)
    edit_json(base / "config.json", **settings)
    with serving_hub(monkeypatch, tmp_path / "cache", {"main": base}) as fetched:
        with pytest.raises(InterpError, match=f"quantised by .*{name}"):
            interp.load("some/model")
        assert "model.safetensors" not in fetched


def test_a_network_with_a_quantised_cache_is_refused_until_that_is_unset():
    network = hf_network("llama")
    network.generation_config.cache_implementation = "static"
    network.generation_config.cache_config = {"max_cache_len": 64}
    model = interp.wrap(network)
    exact = interp.measure_phases(model, **IDS)
    assert not exact.manifest.notes
    network.generation_config.cache_implementation = "quantized"
    for attempt in (lambda: interp.wrap(network), lambda: interp.measure_phases(model, **IDS)):
        with pytest.raises(InterpError, match="cache_implementation to None in its generation_c"):
            attempt()
    network.generation_config.cache_implementation = None
    assert interp.measure_phases(interp.wrap(network), **IDS).rows.equals(exact.rows)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("generation_config.json", "cache_implementation", "quantized"),
        ("config.json", "cache_implementation", "quantized"),
        ("config.json", "quantization_config", {"kv_cache_scheme": {"num_bits": 8}}),
        ("config.json", "quantization_config", {"kv_cache_quant_algo": "FP8"}),
        ("config.json", "kv_cache_dtype", "fp8_e4m3"),
    ],
)
def test_a_checkpoint_with_a_quantised_cache_is_refused_before_its_download(
    base, tmp_path, monkeypatch, file, key, value
):
    edit_json(base / "config.json", kv_cache_dtype="auto")
    exact, settings = interp.load(base)(TOKENS), json.loads((base / file).read_text())
    edit_json(base / file, **{key: value})
    with serving_hub(monkeypatch, tmp_path / "cache", {"main": base}) as fetched:
        for source in (base, "some/model"):
            with pytest.raises(InterpError, match=rf"quantised KV cache.* {key}\S* from {file}"):
                interp.load(source)
        assert "model.safetensors" not in fetched
    (base / file).write_text(json.dumps({k: x for k, x in settings.items() if k != key}))
    assert interp.load(base)(TOKENS).equal(exact)


@pytest.mark.parametrize("kind", ["Gemma3", "Llava", "Mistral3"])
def test_a_multimodal_checkpoint_opens_as_its_language_model(kind, tmp_path):
    text = hf_network(
        {"Gemma3": "gemma3_text", "Llava": "llama", "Mistral3": "mistral"}[kind]
    ).config
    vision = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
    vision |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text.to_dict(), vision_config=vision
    )
    network = randomised(getattr(transformers, f"{kind}ForConditionalGeneration")(config))
    network.save_pretrained(tmp_path)
    logits = network(input_ids=TOKENS).logits
    for model in (interp.load(tmp_path), interp.wrap(network)):
        assert_close(model(TOKENS), logits, **CLOSE)
        assert (model.cfg.n_layers, model.cfg.d_vocab) == (3, VOCAB)
    if kind == "Llava":
        uncompressed = {"window": 1, "stride": 1, "memory": "tail"}
        config = RetrofitConfig(retrofit=str(tmp_path), attention=uncompressed)
        retrofit, _ = new_retrofit(config, torch.device("cpu"))
        assert_close(interp.wrap(retrofit)(TOKENS), logits, **CLOSE)


@pytest.mark.parametrize("how", ["in place", "wrapped blocks", "whole"])
def test_a_compiled_model_runs_its_hooks(how):
    hooks, network = [("blocks.1.hook_mlp_out", lambda x, hook: 0 * x)], hf_network("llama")
    expected = interp.wrap(network).run_with_hooks(TOKENS, fwd_hooks=hooks)
    layers = network.model.layers
    if how == "in place":
        layers[1].compile(backend="eager")
    elif how == "wrapped blocks":
        layers[1] = torch.compile(layers[1], backend="eager")
    else:
        network = torch.compile(network, backend="eager")
    assert_close(interp.wrap(network).run_with_hooks(TOKENS, fwd_hooks=hooks), expected)


@pytest.fixture
def two_revisions(base, tmp_path):
    shutil.copy(bundled_models()["code-mini"] / "tokenizer.json", base)
    shutil.copytree(base, old := tmp_path / "old")
    edit_tensors(old / "model.safetensors", lambda t: {k: 0.5 * x for k, x in t.items()})
    return {"main": base, "v1": old}


def test_a_revision_is_fetched_and_then_opens_offline(two_revisions, tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path / "cache", two_revisions):
        old = interp.load("some/model", revision="v1")(TOKENS)
        with pytest.raises(InterpError, match="no revision 'v2'"):
            interp.measure_phases("some/model", revision="v2", **IDS)
    assert_close(old, interp.load(two_revisions["v1"])(TOKENS))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_close(interp.load("some/model", revision="v1")(TOKENS), old)
    with pytest.raises(InterpError, match="nor is it in the hub's cache"):
        interp.load("some/model")
    with pytest.raises(InterpError, match="revision is for a Hugging Face id"):
        interp.load("default", revision="v1")


@pytest.mark.parametrize("opening", [interp.load, interp.read_gate_biases])
@pytest.mark.parametrize(("error", "words"), [("GatedRepo", "gated"), ("RepoNotFound", "private")])
def test_the_hubs_refusal_is_passed_on(opening, error, words, tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path, {}, error), pytest.raises(InterpError, match=words):
        opening("some/model")


@pytest.mark.parametrize(
    ("options", "words"),
    [({"heads": "L7H0"}, "layers 0-2"), ({"length": 9000}, "too long"), ({}, "budget is")],
)
@pytest.mark.slow
def test_a_run_is_rehearsed_before_a_large_download(
    two_revisions, tmp_path, monkeypatch, options, words
):
    monkeypatch.setattr(download, "LARGE_DOWNLOAD", 100)
    weights = sum(x.nbytes for x in hf_network("llama").parameters())
    monkeypatch.setattr(pretrained, "free_memory", lambda device: weights + 1000)
    with serving_hub(monkeypatch, tmp_path / "cache", two_revisions) as fetched:
        assert interp.dry_run(interp.measure_phases, "some/model", device="cpu", **IDS).seconds
        with pytest.raises(InterpError, match=words):
            interp.ablate_heads("some/model", device="cpu", **IDS | options)
        assert "model.safetensors" not in fetched
        interp.measure_phases("some/model", device="cpu", memory=1, **IDS)
        assert "model.safetensors" in fetched


def test_spreading_leaves_each_gpu_room_to_work(monkeypatch):
    monkeypatch.setattr(pretrained, "gpus", lambda: [torch.device("cuda", i) for i in range(4)])
    monkeypatch.setattr(pretrained, "free_memory", lambda device: 80 * GB)
    sizes = {"ple.ple_embedding.ngram_embedding.weight": 100 * GB, "the rest": 160 * GB}
    limits, free = pretrained._plan(qwen_network(), sizes, torch.device("cuda"), "auto")
    assert (limits, free) == ({**dict.fromkeys(range(4), 64 * GB), "cpu": 80 * GB}, 40 * GB)


def test_a_shard_is_known_by_its_name_through_any_number_of_links(tmp_path, monkeypatch):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "store").write_bytes(b"weights")
    (tmp_path / "blobs" / ("a" * 64)).symlink_to("../store")
    (tmp_path / "shard").symlink_to(f"blobs/{'a' * 64}")
    (tmp_path / "mine").symlink_to("shard")
    assert [digests._digest(tmp_path / name) for name in ("shard", "mine")] == ["a" * 64] * 2
    assert digests._digest(tmp_path / "store") != "a" * 64


class Lacking(TorchDispatchMode):
    """As Apple's GPUs do."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if (keywords or {}).get("dtype") in (torch.float64, torch.float8_e4m3fn):
            raise TypeError("the backend does not support this dtype")
        return function(*arguments, **(keywords or {}))


def test_a_type_that_the_device_lacks_is_refused_at_the_start(tmp_path):
    official.write_small(tmp_path)
    with Lacking():
        with pytest.raises(InterpError, match="needs float8_e4m3fn, which cpu lacks"):
            interp.load(tmp_path, device="cpu")
        with pytest.raises(InterpError, match="needs float64"):
            interp.load("default", dtype=torch.float64)
        with pytest.raises(InterpError, match="Quantise needs float8"):
            interp.measure_phases("v4-mini", quantise=True, examples=1)
