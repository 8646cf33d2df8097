"""Attention of each query to its own short list of keys, with a sink."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.tap import NO_TAP, Tap


def sparse_attn(
    q: Float[Tensor, "batch pos head dim"],
    kv: Float[Tensor, "batch key dim"],
    sink: Float[Tensor, " head"],
    indices: Int[Tensor, "batch pos rank"],
    scale: float,
    tap: Tap = NO_TAP,
) -> Float[Tensor, "batch pos head dim"]:
    """One head of ``kv`` is both key and value. An index of -1 is empty; a repeat counts twice.

    The sink is an unscaled logit with no value, so the weights sum to less than 1.
    """
    batch, keys, dim = kv.shape
    rows = indices.clamp(min=0) + keys * torch.arange(batch, device=kv.device)[:, None, None]
    precise = torch.promote_types(q.dtype, torch.float32)
    chosen = kv.reshape(-1, dim).index_select(0, rows.flatten()).view(*rows.shape, dim).to(precise)
    scores = (q.to(precise) * scale) @ chosen.transpose(2, 3)
    scores = tap("hook_scores", scores.masked_fill(indices[:, :, None] < 0, -torch.inf))
    sinks = sink.to(precise)[:, None].expand(*scores.shape[:3], 1)
    weights = tap("hook_weights", torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1])
    return (weights @ chosen).to(q.dtype)
