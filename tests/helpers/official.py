"""The released V4 configurations, and a writer of small checkpoints in the released layout."""

import json
import re

import torch
import transformers
from safetensors.torch import save_file

from benchmarks.standin import FLASH
from interp.kernels.quantise import E4M3, fp4_act_quant, unpack_fp4
from tests.helpers.models import randomised

PRO = FLASH | {
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "o_groups": 16,
    "index_topk": 1024,
    "n_routed_experts": 384,
    "moe_intermediate_size": 3072,
    "compress_ratios": [128, 128, *[4, 128] * 29, 4, 0],
}
# Every quantised matrix is a whole number of tiles, and some are several.
SMALL = FLASH | {
    "num_hidden_layers": 3,
    "hidden_size": 256,
    "num_attention_heads": 2,
    "head_dim": 128,
    "q_lora_rank": 128,
    "o_lora_rank": 128,
    "o_groups": 2,
    "index_n_heads": 16,
    "index_head_dim": 64,
    "index_topk": 3,
    "n_routed_experts": 3,
    "num_experts_per_tok": 2,
    "num_hash_layers": 1,
    "moe_intermediate_size": 128,
    "vocab_size": 61,
    "sliding_window": 5,
    "compress_ratios": [0, 4, 128, 0],
}

UNQUANTISED = {k: v for k, v in SMALL.items() if k not in ("quantization_config", "expert_dtype")}

RENAMES = [
    (r"^model\.", ""),
    ("embed_tokens", "embed"),
    ("lm_head", "head"),
    (r"hc_head\.hc_", "hc_head_"),
    (r"(attn|ffn)_hc\.", r"hc_\1_"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn", "attn"),
    (r"compressor\.indexer\.scorer\.", "indexer."),
    (r"compressor\.indexer\.q_b_proj", "indexer.wq_b"),
    (r"compressor\.indexer\.", "indexer.compressor."),
    (r"compressor\.kv_norm", "compressor.norm"),
    (r"compressor\.gate_proj", "compressor.wgate"),
    ("position_bias", "ape"),
    ("q_a_norm", "q_norm"),
    (r"(q_a|q_b|kv|o_a|o_b)_proj", r"w\1"),
    ("sinks", "attn_sink"),
    ("mlp", "ffn"),
    ("e_score_correction_bias", "bias"),
    ("gate_proj", "w1"),
    ("down_proj", "w2"),
    (r"\.up_proj", ".w3"),
]
QUANTISED = r"(attn\.w(q_a|q_b|kv|o_a|o_b)|indexer\.wq_b|experts\.(\d+\.)?w\d|engram\.\w+)\.weight"


def build(config):
    config = {k: v for k, v in config.items() if k != "quantization_config"}
    return transformers.DeepseekV4ForCausalLM(transformers.DeepseekV4Config(**config))


def small_network():
    network = randomised(build(SMALL)).requires_grad_(False)
    network.model.layers[0].mlp.gate.tid2eid[:] = (torch.arange(61)[:, None] + torch.arange(2)) % 3
    for weight in network.parameters():
        weight *= 0.3 if weight.ndim > 1 else 1
    return network


def write_small(folder, experts="fp4"):
    """A quantised checkpoint, and transformers' model with the very values that it holds."""
    network = small_network()
    scale_dtype = torch.float8_e8m0fnu if experts == "fp4" else torch.float32
    stored = quantised(official_tensors(network), experts == "fp4", scale_dtype)
    write_checkpoint(folder, SMALL | {"expert_dtype": experts}, stored)
    return network


def official_name(name):
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def official_tensors(network):
    """Views of the network's tensors under their released names, one matrix for each expert."""
    tensors = {}
    for name, tensor in network.state_dict().items():
        scope = official_name(name.rpartition(".")[0])
        if name.endswith("experts.gate_up_proj"):
            for i, expert in enumerate(tensor):
                tensors[f"{scope}.{i}.w1.weight"], tensors[f"{scope}.{i}.w3.weight"] = expert.chunk(
                    2
                )
        elif name.endswith("experts.down_proj"):
            tensors |= {f"{scope}.{i}.w2.weight": expert for i, expert in enumerate(tensor)}
        else:
            tensors[official_name(name)] = tensor
    return tensors


def quantised(tensors, fp4_experts, scale_dtype, side=128):
    """The released storage of these tensors. They are rounded in place to what it holds."""
    stored = {}
    for name, weight in tensors.items():
        if not re.search(QUANTISED, name):
            exact = re.search("ape|sink|hc_|bias|tid2eid", name)
            stored[name] = weight if exact else weight.copy_(weight.bfloat16()).bfloat16()
            continue
        if fp4_experts and ".experts." in name:
            packed, scale = fp4_act_quant(weight)
            codes, values = (
                packed.view(torch.int8),
                unpack_fp4(packed) * scale.repeat_interleave(32, 1),
            )
        else:
            rows = 1 if "engram.embed" in name else side
            scale = 2.0 ** torch.randint(-9, -6, (len(weight) // rows, weight.shape[1] // side))
            tiles = scale.repeat_interleave(rows, 0).repeat_interleave(side, 1)
            codes = (weight / tiles).clamp(-448, 448).to(E4M3)
            values = codes.float() * tiles
        weight.copy_(values)
        stored[name], stored[name.replace(".weight", ".scale")] = codes, scale.to(scale_dtype)
    return stored


def write_checkpoint(folder, config, tensors, shards=3, draft=True):
    """With a draft layer's tensor beside the rest, as in the releases."""
    if draft:
        tensors = tensors | {"mtp.0.attn.attn_sink": torch.zeros(2)}
    files = {
        name: f"model-{i % shards + 1:05d}-of-{shards:05d}.safetensors"
        for i, name in enumerate(tensors)
    }
    for file in set(files.values()):
        part = {name: x.clone() for name, x in tensors.items() if files[name] == file}
        save_file(part, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": files})
    )
    (folder / "config.json").write_text(json.dumps(config))
