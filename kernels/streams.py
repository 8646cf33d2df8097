"""Hyper-connections: several residual streams, mixed around each sublayer."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear

from interp.kernels.tap import NO_TAP, Tap

Streams = Float[Tensor, "batch pos stream model"]
Weights = Float[Tensor, "batch pos stream"]
Mixing = Float[Tensor, "batch pos stream to_stream"]


def mixing_logits(streams: Streams, fn: Tensor, eps: float) -> Float[Tensor, "batch pos mix"]:
    """A linear map of all the streams together, scaled to unit RMS."""
    flat = streams.flatten(2).to(torch.promote_types(streams.dtype, torch.float32))
    mean_square = torch.linalg.vector_norm(flat, dim=-1, keepdim=True) ** 2 / flat.shape[-1]
    return linear(flat, fn.to(flat.dtype)) * torch.rsqrt(mean_square + eps)


def hc_split_sinkhorn(
    logits: Float[Tensor, "batch pos mix"],
    scale: Float[Tensor, " 3"],
    base: Float[Tensor, " mix"],
    streams: int = 4,
    iterations: int = 20,
    eps: float = 1e-6,
    tap: Tap = NO_TAP,
) -> tuple[Weights, Weights, Mixing]:
    """How much a sublayer reads from and writes to each stream, and how the streams carry over."""
    sizes = [streams, streams, streams * streams]
    parts = zip(logits.split(sizes, dim=-1), scale, base.split(sizes), strict=True)
    pre, post, comb = (part * factor + bias for part, factor, bias in parts)
    # Tokens go last, so that the many small sums are over whole contiguous rows.
    comb = comb.unflatten(-1, (streams, streams)).permute(2, 3, 0, 1).contiguous().softmax(1) + eps
    comb = comb / (comb.sum(dim=0, keepdim=True) + eps)
    for _ in range(iterations - 1):
        comb = comb / (comb.sum(dim=1, keepdim=True) + eps)
        comb = comb / (comb.sum(dim=0, keepdim=True) + eps)
    return (
        tap("hook_pre_mix", pre.sigmoid() + eps),
        tap("hook_post_mix", 2 * post.sigmoid()),
        tap("hook_comb", comb.permute(2, 3, 0, 1)),
    )


def collapse(streams: Streams, pre: Weights) -> Float[Tensor, "batch pos model"]:
    """A sublayer's input."""
    total = pre[..., :1] * streams[:, :, 0]
    for i in range(1, streams.shape[2]):
        total = total.addcmul(pre[..., i, None], streams[:, :, i])
    return total.to(streams.dtype)


def expand(
    streams: Streams, output: Float[Tensor, "batch pos model"], post: Weights, comb: Mixing
) -> Streams:
    """The streams after a sublayer: new_k = post_k output + Σ_j comb[j, k] stream_j."""
    total = post[..., None] * output[:, :, None]
    for j in range(streams.shape[2]):
        total = total.addcmul_(comb[:, :, j, :, None], streams[:, :, j, None])
    return total.to(streams.dtype)
