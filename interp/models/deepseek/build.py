"""Making small DeepSeek networks, and keeping V4.1's on disk."""

from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import nn
from transformers import DeepseekV4Config, DeepseekV4ForCausalLM
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4RMSNorm

from interp.checkpoints.weights import CONFIG, WEIGHTS, assign_weights, read_tensors, write_tensors
from interp.common.files import read_versioned, write_json, write_versioned
from interp.models.deepseek.config import (
    OVERLAPPING_RATE,
    V41_FORMAT,
    V41_FORMAT_VERSION,
    DeepSeekConfig,
    ReleasedV41Config,
)
from interp.models.deepseek.engram import Engram

_V41_ONLY = {
    name for name in DeepSeekConfig.model_fields if "source" in name or "candidate" in name
} | {"engram"}


class V41Network(nn.Module):
    """V4.1, which transformers does not have. ``forward.run`` computes it.

    It is V4's modules, less the final mixer and the per-head query norm, with V4.1's compressors.
    """

    _keep_in_fp32_modules_strict = DeepseekV4ForCausalLM._keep_in_fp32_modules_strict

    def __init__(self, spec: DeepSeekConfig) -> None:
        super().__init__()
        sliding = spec.model_copy(update={"compress_ratios": (0,) * spec.n_layers})
        base = DeepseekV4ForCausalLM(v4_config(sliding))
        self.spec, self.config = spec, base.config
        self.model, self.lm_head = base.model, base.lm_head
        del self.model.hc_head
        for number, ratio in enumerate(spec.compress_ratios):
            attention: Any = self.model.layers[number].self_attn
            attention.q_b_norm = nn.Identity()
            is_kv_source = number in spec.kv_source_layer_ids
            if is_kv_source:
                attention.compressor = _Compressor(spec, gated=ratio > 1)
            if number in spec.index_source_layer_ids:
                attention.indexer = _Indexer(spec, has_keys=is_kv_source)
        self.engrams: dict[int, Engram] = {}
        if isinstance(spec, ReleasedV41Config) and spec.engram is not None:
            for number in (x for x in spec.engram.layer_ids if x < spec.n_layers):
                self.engrams[number] = Engram(spec.engram, number, spec.hidden_size, spec.hc_mult)
                self.model.layers[number].engram = self.engrams[number]

    @property
    def dtype(self) -> torch.dtype:
        return self.lm_head.weight.dtype


class _Compressor(nn.Module):
    def __init__(self, spec: DeepSeekConfig, gated: bool) -> None:
        super().__init__()
        self.kv_proj = nn.Linear(spec.hidden_size, spec.head_dim, bias=False)
        if gated:
            self.gate_proj = nn.Linear(spec.hidden_size, spec.head_dim, bias=False)
        self.kv_norm = DeepseekV4RMSNorm(spec.head_dim, spec.rms_norm_eps)


class _Indexer(nn.Module):
    def __init__(self, spec: DeepSeekConfig, has_keys: bool) -> None:
        super().__init__()
        heads, width = spec.index_n_heads, spec.index_head_dim
        self.q_b_proj = nn.Linear(spec.q_lora_rank, heads * width, bias=False)
        self.scorer = nn.ModuleDict(
            {"weights_proj": nn.Linear(spec.hidden_size, heads, bias=False)}
        )
        if has_keys:
            self.k_proj = nn.Linear(spec.head_dim, width, bias=False)
            self.k_norm = DeepseekV4RMSNorm(width, spec.rms_norm_eps)


DeepSeekNetwork: TypeAlias = DeepseekV4ForCausalLM | V41Network


def v4_config(spec: DeepSeekConfig) -> DeepseekV4Config:
    fields = spec.model_dump(exclude={"model_type", "compress_ratios", *_V41_ONLY})
    # transformers knows a heavily compressed layer by the number 128, whatever its rate.
    ratios = spec.compress_ratios
    fields["compress_ratios"] = [128 if ratio > OVERLAPPING_RATE else ratio for ratio in ratios]
    if max(ratios) > OVERLAPPING_RATE:
        fields["compress_rate_hca"] = max(ratios)
    unused: dict[str, Any] = {
        "num_nextn_predict_layers": 0,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    return DeepseekV4Config(num_hidden_layers=spec.n_layers, **fields, **unused)


def build_network(spec: DeepSeekConfig) -> DeepSeekNetwork:
    if spec.model_type == "deepseek_v41":
        return V41Network(spec)
    return DeepseekV4ForCausalLM(v4_config(spec))


def save_network(network: DeepSeekNetwork, folder: Path) -> None:
    """A V4 is saved so that plain transformers loads it."""
    if isinstance(network, V41Network):
        write_versioned(
            folder / CONFIG, V41_FORMAT, V41_FORMAT_VERSION, network.spec.model_dump(mode="json")
        )
    else:
        architecture = {"architectures": [type(network).__name__], "dtype": "float32"}
        write_json(folder / CONFIG, network.config.to_diff_dict() | architecture)
    tensors = network.state_dict()
    if network.config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    write_tensors(folder / WEIGHTS, tensors)


def load_v41(folder: Path) -> V41Network:
    path = folder / CONFIG
    spec = DeepSeekConfig.parse(read_versioned(path, V41_FORMAT, V41_FORMAT_VERSION), path)
    network, tensors = V41Network(spec), read_tensors(folder / WEIGHTS)
    if spec.tie_word_embeddings and "model.embed_tokens.weight" in tensors:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    assign_weights(network, tensors, folder / WEIGHTS)
    if spec.tie_word_embeddings:
        network.lm_head.weight = network.model.embed_tokens.weight
    return network
