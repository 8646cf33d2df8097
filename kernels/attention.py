"""One softmax over several sources of keys: raw tokens and compressed entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from interp.kernels.past import Track
from interp.kernels.tap import NO_TAP, Tap

QUERY_BLOCK = 256
RAW_SITES = ("hook_attn_scores", "hook_pattern")
ENTRY_SITES = ("hook_entry_scores", "hook_entry_pattern")


@dataclass(frozen=True)
class Source:
    """Keys and values, [batch, key, kv_head, dim], of which query t reads first[t]..stop[t]-1."""

    keys: Track
    values: Track
    first: Int[Tensor, " pos"]
    stop: Int[Tensor, " pos"]
    sites: tuple[str, str] = RAW_SITES

    def seen_by(self, queries: slice) -> "Source":
        """Only what these queries read."""
        first, stop = self.first[queries], self.stop[queries]
        reach = int(first.min()), int(stop.max())
        keys, values = self.keys.between(*reach), self.values.between(*reach)
        return replace(self, keys=keys, values=values, first=first, stop=stop)

    def visible(self, device: torch.device) -> Bool[Tensor, "pos key"]:
        index = torch.arange(self.keys.start, self.keys.stop, device=device)
        return (self.first.to(device)[:, None] <= index) & (index < self.stop.to(device)[:, None])


def attend(
    q: Float[Tensor, "batch pos head dim"],
    sources: Sequence[Source],
    scale: float,
    tap: Tap = NO_TAP,
    softcap: float | None = None,
) -> Float[Tensor, "batch pos head dim"]:
    """Attend to all sources at once. Consecutive query heads share a KV head.

    Scores and patterns are built whole only if one of them is watched. Otherwise the queries go
    in blocks, and memory is linear in the length.
    """
    if any(tap.watches(*source.sites) for source in sources):
        return _explicit(q, sources, scale, softcap, tap)
    fusable = softcap is None and all(len(source.keys.pieces) == 1 for source in sources)
    blocks = []
    for at in range(0, q.shape[1], QUERY_BLOCK):
        queries = slice(at, at + QUERY_BLOCK)
        seen = [source.seen_by(queries) for source in sources]
        if fusable:
            blocks.append(_fused(q[:, queries], seen, scale))
        else:
            blocks.append(_explicit(q[:, queries], seen, scale, softcap, NO_TAP))
    return _join(blocks, dim=1)


def _fused(q: Tensor, sources: Sequence[Source], scale: float) -> Tensor:
    keys = _join([source.keys.whole() for source in sources], dim=1)
    values = _join([source.values.whole() for source in sources], dim=1)
    return scaled_dot_product_attention(
        q.transpose(1, 2),
        keys.transpose(1, 2),
        values.transpose(1, 2),
        attn_mask=_join([source.visible(q.device) for source in sources], dim=1),
        scale=scale,
        enable_gqa=True,
    ).transpose(1, 2)


def _explicit(
    q: Tensor, sources: Sequence[Source], scale: float, softcap: float | None, tap: Tap
) -> Tensor:
    q = (q * scale).transpose(1, 2)
    scores = []
    for source in sources:
        score = _join([_product(q, keys.permute(0, 2, 3, 1)) for keys in source.keys.pieces], -1)
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        scores.append(tap(source.sites[0], score.where(source.visible(q.device), -torch.inf)))

    precise = torch.promote_types(q.dtype, torch.float32)
    weights = _join(scores, dim=-1).softmax(dim=-1, dtype=precise).to(q.dtype)
    reads = []
    for source, pattern in zip(sources, _cut(weights, scores, -1), strict=True):
        pattern = tap(source.sites[1], pattern)
        pieces = source.values.pieces
        for part, values in zip(_cut(pattern, pieces, 1), pieces, strict=True):
            reads.append(_product(part, values.transpose(1, 2)))
    return sum(reads[1:], reads[0]).transpose(1, 2)


def _product(
    left: Float[Tensor, "batch head pos inner"],
    right: Float[Tensor, "prompt kv_head inner outer"],
) -> Float[Tensor, "batch head pos outer"]:
    """Multiply without copying ``right`` for the variants and query heads that share it."""
    batch, heads, positions, inner = left.shape
    prompts, kv_heads, _, outer = right.shape
    variants, rows = batch // prompts, heads // kv_heads * positions
    left = left.reshape(variants, prompts, kv_heads, rows, inner).permute(1, 2, 0, 3, 4)
    result = left.reshape(prompts, kv_heads, variants * rows, inner) @ right
    result = result.view(prompts, kv_heads, variants, rows, outer).permute(2, 0, 1, 3, 4)
    return result.reshape(batch, heads, positions, outer)


def _join(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim=dim)


def _cut(tensor: Tensor, like: Sequence[Tensor], dim: int) -> Sequence[Tensor]:
    """Split the last axis into the sizes that ``like`` have along ``dim``."""
    return tensor.split([part.shape[dim] for part in like], dim=-1)
