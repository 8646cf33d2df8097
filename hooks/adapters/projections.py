"""Where a transformers attention module keeps its projections."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from interp.hooks.info import ModelInfo
from interp.hooks.model.weights import by_head, matrix
from interp.models.calling import output_projection

# Architectures with one projection for all three: its name, and whether it goes head by head.
_FUSED = {
    "gpt2": ("c_attn", False),
    "phi3": ("qkv_proj", False),
    "gpt_neox": ("query_key_value", True),
}


def gated_projection(attention: Any, cfg: ModelInfo) -> nn.Module | None:
    """That of ``q``, if each head's query is followed by the logits of a gate on its output."""
    if own_projection(attention, "k", cfg) is None:  # The configuration's size may be another.
        return None
    return own_projection(attention, "q", replace(cfg, d_head=2 * cfg.d_head))


def own_projection(attention: Any, letter: str, cfg: ModelInfo) -> nn.Module | None:
    """That of ``q``, ``k`` or ``v``, if it gives the heads' vectors and nothing else."""
    module, heads = (
        getattr(attention, f"{letter}_proj", None),
        cfg.n_heads if letter == "q" else cfg.n_kv_heads,
    )
    return module if getattr(module, "out_features", None) == heads * cfg.d_head else None


def attention_weight(attention: Any, name: str, cfg: ModelInfo, like: Tensor) -> Tensor | None:
    if name in ("W_O", "b_O"):
        module = output_projection(attention)
        width = cfg.n_heads * cfg.d_head
        if module is None:
            return None
        if name == "b_O":
            return module.forward(like.new_zeros(1, 1, width))[0, 0].detach()
        return by_head(name, matrix(module.forward, width, like), cfg.d_head)
    if name not in ("W_Q", "W_K", "W_V"):
        return None
    if (module := own_projection(attention, name[-1].lower(), cfg)) is not None:
        return by_head(name, matrix(module.forward, cfg.d_model, like), cfg.d_head)
    if name == "W_Q" and (module := gated_projection(attention, cfg)) is not None:
        return by_head(name, matrix(module.forward, cfg.d_model, like), cfg.d_head)[::2]
    if (fused := _FUSED.get(attention.config.model_type)) is None:
        return None
    whole = matrix(getattr(attention, fused[0]).forward, cfg.d_model, like)
    heads, index = by_head(name, whole, cfg.d_head), "QKV".index(name[-1])
    return heads[index::3] if fused[1] else heads.split([cfg.n_heads, *[cfg.n_kv_heads] * 2])[index]
