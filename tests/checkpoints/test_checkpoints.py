"""DeepSeek's checkpoints as they are released, at a small size or without their weights."""

import json

import pytest
import torch
import transformers
from torch.testing import assert_close

import interp
from interp.kernels.geometry import Geometry
from tests.helpers import official
from tests.helpers.models import random_tokens
from tests.helpers.official import UNQUANTISED

TOKENS = random_tokens(1, 22)


@pytest.fixture
def network():
    return official.small_network()


def assert_same_model(model, network):
    assert_close(model(TOKENS), network(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("naming", ["official", "transformers", "save_pretrained"])
@pytest.mark.parametrize("weights", ["widened", "packed", "streamed"])
@pytest.mark.slow
def test_all_three_namings_load_from_shards(network, naming, weights, tmp_path):
    if naming == "save_pretrained":
        network.save_pretrained(tmp_path, max_shard_size="2MB")
        assert (
            "model.layers.0.attn.norm.weight"
            in (tmp_path / "model.safetensors.index.json").read_text()
        )
    else:
        tensors = (
            official.official_tensors(network) if naming == "official" else network.state_dict()
        )
        official.write_checkpoint(tmp_path, UNQUANTISED, tensors)
    assert_same_model(interp.load(tmp_path, device="cpu", weights=weights), network)


@pytest.mark.parametrize(
    ("experts", "scale_dtype"), [("fp4", torch.float8_e8m0fnu), ("fp8", torch.float32)]
)
def test_fp8_and_fp4_weights_load_with_their_scales(network, experts, scale_dtype, tmp_path):
    stored = official.quantised(official.official_tensors(network), experts == "fp4", scale_dtype)
    assert stored["layers.1.attn.wq_b.weight"].dtype == torch.float8_e4m3fn
    official.write_checkpoint(tmp_path, official.SMALL | {"expert_dtype": experts}, stored)
    assert_same_model(interp.load(tmp_path, device="cpu"), network)
    half = interp.load(tmp_path, device="cpu", dtype=torch.bfloat16)
    assert half.network.model.layers[1].self_attn.q_b_proj.weight.dtype == torch.bfloat16
    exact = network(TOKENS).logits
    assert (half(TOKENS) - exact).abs().median() < 0.05 * exact.std()


@pytest.mark.parametrize("quantised", [False, True])
def test_offloaded_layers_run_and_stay_offloaded(network, quantised, tmp_path):
    tensors = official.official_tensors(network)
    if quantised:
        tensors = official.quantised(tensors, True, torch.float8_e8m0fnu)
    official.write_checkpoint(tmp_path, official.SMALL if quantised else UNQUANTISED, tensors)
    on_disk = ["model.layers.1", "model.layers.2", "model.hc_head", "model.norm", "lm_head"]
    in_memory = ["model.embed_tokens", "model.layers.0", "model.rotary_emb"]
    device_map = dict.fromkeys(on_disk, "disk") | dict.fromkeys(in_memory, "cpu")
    model = interp.load(tmp_path, device="cpu", device_map=device_map, offload=tmp_path / "disk")
    assert_same_model(model, network)
    options = {"examples": 1, "calibration": 1, "records": 4, "metric": "logprob"}
    ours, theirs = (
        interp.ablate_heads(m, "L1H1", **options) for m in (model, interp.wrap(network))
    )
    assert ours.change["L1H1"] == pytest.approx(theirs.change["L1H1"], abs=1e-4)
    assert all(p.is_meta for p in model.network.model.layers[1].parameters())


def test_a_missing_tensor_is_named(network, tmp_path):
    tensors = official.official_tensors(network)
    del tensors["layers.1.attn.compressor.ape"]
    official.write_checkpoint(tmp_path, UNQUANTISED, tensors)
    with pytest.raises(interp.InterpError, match=r"lacks 1 of its weights.*position_bias"):
        interp.load(tmp_path)


@pytest.mark.parametrize(
    ("config", "first_layers", "heads"),
    [
        (official.FLASH, Geometry(local=128), 2752),
        (official.PRO, Geometry(128, 128, local=128), 7808),
    ],
    ids=["flash", "pro"],
)
@pytest.mark.slow
def test_the_released_configurations_have_the_published_layout(config, first_layers, heads):
    with torch.device("meta"):
        model = interp.wrap(official.build(config))
    overlapping, heavy = Geometry(8, 4, local=128), Geometry(128, 128, local=128)
    rest = [heavy if layer % 2 else overlapping for layer in range(2, config["num_hidden_layers"])]
    assert list(model.geometry) == [first_layers, first_layers, *rest]
    assert (len(model.heads.all()), model.heads.unit) == (heads, "query")
    assert "blocks.42.attn.indexer.compress.hook_gate" in model.hook_dict
    assert "blocks.41.attn.indexer.hook_selection" not in model.hook_dict

    d, rank, groups = config["hidden_size"], config["q_lora_rank"], config["o_groups"]
    width = 512 * config["num_attention_heads"]
    expected = {
        "2.attn.compressor.ape": [4, 1024],
        "3.attn.compressor.ape": [128, 512],
        "2.attn.compressor.wgate.weight": [1024, d],
        "3.attn.compressor.wkv.weight": [512, d],
        "2.attn.compressor.norm.weight": [512],
        "2.attn.indexer.compressor.ape": [4, 256],
        "2.attn.indexer.wq_b.weight": [128 * 64, rank],
        "2.attn.indexer.weights_proj.weight": [64, d],
        "2.attn.wq_b.weight": [width, rank],
        "2.attn.wo_a.weight": [1024 * groups, width // groups],
        "2.attn.wo_b.weight": [d, 1024 * groups],
        "2.attn.attn_sink": [width // 512],
    }
    shapes = {
        official.official_name(k): list(x.shape) for k, x in model.network.state_dict().items()
    }
    assert {name: shapes[f"layers.{name}"] for name in expected} == expected

    plain = 160000.0 ** -(torch.arange(32) / 32)
    ramp = ((torch.arange(32) - 15) / 10).clamp(0, 1)
    rotary = type(model.network.model.rotary_emb)(model.network.config)
    assert_close(rotary.compress_inv_freq, plain * (1 - ramp + ramp / 16))
    assert rotary.compress_attention_scaling == 1


@pytest.mark.parametrize(
    ("weights", "needs"),
    [("widened", r"568\.\d GB as bfloat16"), ("packed", r"15\d\.\d GB packed")],
)
@pytest.mark.slow
def test_a_model_too_large_is_refused_with_its_size_before_its_weights_are_sought(
    weights, needs, tmp_path, monkeypatch
):
    monkeypatch.setattr("interp.models.deepseek.footprint.free_memory", lambda device: 24e9)
    (tmp_path / "config.json").write_text(json.dumps(official.FLASH))
    message = rf"284\.\d billion parameters and needs {needs}, but 24\.0 GB is free"
    with pytest.raises(interp.InterpError, match=message):
        interp.load(tmp_path, weights=weights)


def test_an_ordinary_model_too_large_is_refused_too(tmp_path, monkeypatch):
    monkeypatch.setattr("interp.checkpoints.pretrained.free_memory", lambda device: 1e9)
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(interp.InterpError, match=r"6\.7 billion parameters and needs 13\.5 GB"):
        interp.load(tmp_path)


@pytest.mark.slow
def test_a_sweep_of_flash_is_estimated_from_its_configuration_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(official.FLASH))
    options = {"task": "ids", "length": 128_000, "examples": 256, "modulus": 8}
    cost = interp.dry_run(interp.ablate_heads, tmp_path, weights="widened", **options)
    assert (cost.prompts, round(cost.weight_bytes / 1e9)) == (2048, 569)
    assert 1.005 < cost.passes < 1.02
    # DeepSeek gives 13 billion active parameters, of which the embeddings are one.
    # In the middle of a prompt, 41 layers read about 640 keys, and 21 indexers score 16,000.
    attention = 41 * 4 * 64 * 512 * 640 + 21 * 2 * 64 * 128 * 16_000
    per_token = cost.operations / (cost.prompt_tokens * (cost.passes + 16 / 256))
    assert (per_token - attention) / 2 == pytest.approx(13e9, rel=0.1)
