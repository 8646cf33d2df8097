"""Attention of each query to its own short list of keys."""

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
    lift: Float[Tensor, " rank"] | None = None,
) -> Float[Tensor, "batch pos head dim"]:
    """One head of ``kv`` is both key and value. An index of -1 is empty; a repeat counts twice.

    The sink is an unscaled logit with no value, so the weights sum to less than 1. ``lift`` is
    added to the scores.
    """
    batch, keys, dim = kv.shape
    rows = indices.clamp(min=0) + keys * torch.arange(batch, device=kv.device)[:, None, None]
    precise = torch.promote_types(q.dtype, torch.float32)
    chosen = kv.reshape(-1, dim).index_select(0, rows.flatten()).view(*rows.shape, dim).to(precise)
    scores = (q.to(precise) * scale) @ chosen.transpose(2, 3)
    scores = scores if lift is None else scores + lift
    scores = tap("hook_scores", scores.masked_fill(indices[:, :, None] < 0, -torch.inf))
    sinks = sink.to(precise)[:, None].expand(*scores.shape[:3], 1)
    weights = tap("hook_weights", torch.cat([scores, sinks], dim=-1).softmax(dim=-1)[..., :-1])
    return (weights @ chosen).to(q.dtype)


@torch.no_grad()
def selected_attn(
    q: Float[Tensor, "batch pos head dim"],
    keys: Float[Tensor, "batch key kv_head dim"],
    values: Float[Tensor, "batch key kv_head dim"],
    indices: Int[Tensor, "#batch pos *kv_head rank"],
    scale: float,
    block_elements: int,
) -> Float[Tensor, "batch pos head dim"]:
    """As ``sparse_attn``, with values apart from the keys, several KV heads, and no sink.

    Up to ``block_elements`` numbers are gathered at a time, always into the same memory.
    """
    (batch, count, kv_heads, dim), ranks = keys.shape, indices.shape[-1]
    precise = torch.promote_types(q.dtype, torch.float32)
    keys, values = (x.reshape(-1, dim).to(precise) for x in (keys, values))
    grouped = (q.to(precise) * scale).unflatten(2, (kv_heads, -1))
    # The row of each prompt's first key, for each KV head.
    starts = torch.arange(len(keys), device=q.device).view(batch, count, kv_heads, 1)[:, :1]
    step = max(1, min(q.shape[1], block_elements // (batch * kv_heads * ranks * dim)))
    indices = indices if indices.ndim == 4 else indices[:, :, None]
    z, memory = torch.empty_like(grouped), keys.new_empty(batch * step * kv_heads * ranks, dim)

    def gather(table: Tensor, rows: Tensor) -> Tensor:
        found = torch.index_select(table, 0, rows.flatten(), out=memory[: rows.numel()])
        return found.view(*rows.shape, dim)

    for at in range(0, q.shape[1], step):
        listed = indices[:, at : at + step]
        rows = starts.add(listed.clamp(min=0), alpha=kv_heads)
        scores = grouped[:, at : at + step] @ gather(keys, rows).mT
        weights = scores.masked_fill_(listed[..., None, :] < 0, -torch.inf).softmax(dim=-1)
        z[:, at : at + step] = weights @ gather(values, rows)
    return z.flatten(2, 3).to(q.dtype)
