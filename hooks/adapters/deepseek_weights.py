"""A DeepSeek layer's low-rank, shared and grouped projections, as a matrix for each head."""

from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from interp.hooks.model.weights import by_head, matrix
from interp.kernels.norm import gain_of
from interp.models.deepseek.compressor import own_channels, slot_bias
from interp.models.deepseek.forward import device_of
from interp.models.deepseek.layers import LayerSpec


def attention_weight(layer: LayerSpec, name: str, dtype: torch.dtype) -> Tensor | None:
    """``W_Q`` is right up to a positive factor for each token, which the query's norm removes."""
    module, like = layer.block.self_attn, _like(layer, dtype)
    config = module.config
    if name == "W_Q":
        gain = gain_of(module.q_a_norm, like.new_zeros(config.q_lora_rank))
        whole = matrix(
            lambda x: module.q_b_proj(gain * module.q_a_proj(x)), config.hidden_size, like
        )
    elif name in ("W_K", "W_V"):
        whole = matrix(module.kv_proj, config.hidden_size, like)
    elif name == "W_O":

        def project(z: Tensor) -> Tensor:
            return module.o_b_proj(
                module.o_a_proj(z.unflatten(-1, (config.o_groups, -1))).flatten(2)
            )

        whole = matrix(project, config.num_attention_heads * config.head_dim, like)
    else:
        return None
    return by_head(name, whole, config.head_dim)


def compressor_weight(
    layer: LayerSpec, module: Any, name: str, dtype: torch.dtype
) -> Tensor | None:
    geometry, width = layer.geometry, layer.block.self_attn.config.hidden_size
    if name == "b_gate" and hasattr(module, "position_bias"):
        with align_module_device(module):
            return slot_bias(module.position_bias, geometry)
    projection = getattr(
        module, {"W_payload": "kv_proj", "W_gate": "gate_proj"}.get(name, ""), None
    )
    if projection is None:
        return None
    whole = matrix(projection, width, _like(layer, dtype))
    return own_channels(whole.expand(geometry.window, -1, -1), geometry, dim=0)[:, :, None]


def _like(layer: LayerSpec, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device_of(layer.block.input_layernorm))
