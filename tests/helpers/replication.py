"""A file in the layout of the 0.6B replication, with random weights."""

import sys
import types
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

RELEASED = {
    "vocab_size": 151_936,
    "num_hidden_layers": 28,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
COMPRESSION = {"window_size": 8, "stride": 8, "local_window": 16, "variant": "C0"}


def write_replication(path: Path, scale: float = 0.02, **changes: Any) -> dict[str, Tensor]:
    """As its authors save one: the tensors, and their configuration's class by its name."""
    from transformers import Qwen3Config

    module: Any = types.ModuleType("rescsa.model.config")
    module.ResCSAConfig = type("ResCSAConfig", (Qwen3Config,), {"__module__": module.__name__})
    config = module.ResCSAConfig(**RELEASED | COMPRESSION | changes)
    generator, state = torch.Generator().manual_seed(0), {}
    for name, shape in _shapes(config).items():
        noise = scale * torch.randn(shape, generator=generator)
        state[name] = 1 + noise if "norm" in name else noise
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    with patch.dict(
        sys.modules, dict.fromkeys(["rescsa", "rescsa.model", module.__name__], module)
    ):
        torch.save({"model": state, "config": config}, path)
    return state


def _shapes(config: Any) -> dict[str, tuple[int, ...]]:
    d, h, inner = config.hidden_size, config.head_dim, config.intermediate_size
    queries = config.num_attention_heads * h
    attention: dict[str, tuple[int, ...]] = {
        "q_proj.weight": (queries, d),
        "o_proj.weight": (d, queries),
    }
    attention |= {"k_proj.weight": (h, d), "v_proj.weight": (h, d)}
    attention |= {"q_norm.weight": (h,), "k_norm.weight": (h,)}
    for x in "" if getattr(config, "layout_kind", "") == "full" else "kv":
        attention[f"c_{x}.weight"] = (h, d)
        if config.variant != "C1":
            attention |= {f"z_{x}": (config.window_size, d), f"b_{x}": (config.window_size,)}
    layer = {f"self_attn.{name}": shape for name, shape in attention.items()}
    layer |= {f"mlp.{x}_proj.weight": (inner, d) for x in ("gate", "up")}
    layer |= {"mlp.down_proj.weight": (d, inner), "input_layernorm.weight": (d,)}
    layer["post_attention_layernorm.weight"] = (d,)
    ends = {"model.embed_tokens.weight": (config.vocab_size, d), "model.norm.weight": (d,)}
    layers = range(config.num_hidden_layers)
    return ends | {f"model.layers.{i}.{name}": x for i in layers for name, x in layer.items()}
