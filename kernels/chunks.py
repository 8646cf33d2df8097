"""Scoring and choosing chunks of raw tokens, as a serving engine does for an ordinary model."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad

from interp.kernels.geometry import Geometry
from interp.kernels.indexer import best
from interp.kernels.past import shared_product


@dataclass(frozen=True)
class ChunkMask:
    """A query reads the tokens of its ``kept`` chunks, and all from position ``free`` on.

    One head may stand for all.
    """

    geometry: Geometry
    kept: Bool[Tensor, "batch head pos entry"]
    free: Int[Tensor, "#batch pos"]

    def seen_by(self, queries: slice | Tensor) -> "ChunkMask":
        return replace(self, kept=self.kept[:, :, queries], free=self.free[:, queries])

    def allows(self, keys: Int[Tensor, " key"]) -> Bool[Tensor, "batch head pos key"]:
        chunks = self.geometry.entries_after(keys).clamp(max=self.kept.shape[-1])
        return pad(self.kept, (0, 1))[..., chunks] | (keys >= self.free[:, None, :, None])


def chunk_means(
    scores: Float[Tensor, "batch token"], lengths: Int[Tensor, " #batch"], geometry: Geometry
) -> Float[Tensor, "batch entry"]:
    """Over each row's first ``lengths`` tokens; -inf for a chunk that has none of them."""
    real = torch.arange(scores.shape[1], device=scores.device) < lengths[:, None]
    margins = geometry.offset, -(scores.shape[1] + geometry.offset) % geometry.stride
    sums, counts = (
        pad(x, margins).unflatten(1, (-1, geometry.stride)).sum(dim=2)
        for x in (scores * real, real)
    )
    return (sums / counts).where(counts > 0, -torch.inf)


def page_bounds(
    q: Float[Tensor, "batch pos head dim"],
    keys: Float[Tensor, "batch key kv_head dim"],
    positions: Int[Tensor, " pos"],
    geometry: Geometry,
) -> Float[Tensor, "batch pos head entry"]:
    """An upper bound on q · key in each page, from the extremes of each channel of its keys.

    It is -inf from the page of the query's own token on.
    """
    pages = geometry.entries_after(keys.shape[1] - 1)
    tokens = (torch.arange(pages * geometry.stride, device=q.device) - geometry.offset).clamp(min=0)
    paged = keys[:, tokens].unflatten(1, (pages, geometry.stride)).float()
    low, high = (x.permute(0, 2, 3, 1) for x in paged.aminmax(dim=2))
    q = q.transpose(1, 2).float()
    bounds = shared_product(q.clamp(min=0), high) + shared_product(q.clamp(max=0), low)
    closed = torch.arange(pages, device=q.device) < geometry.entries_after(positions)[:, None]
    return bounds.where(closed, -torch.inf).transpose(1, 2)


def best_chunks(
    scores: Float[Tensor, "batch ... entry"], counts: Int[Tensor, " #batch"]
) -> Int[Tensor, "batch ... rank"]:
    """Each row's ``counts`` best, in order, and then -1. So a smaller count gives their start."""
    chunks = best(scores, min(int(counts.max()), scores.shape[-1])).sort().values
    values = scores.gather(-1, chunks.clamp(min=0)).where(chunks >= 0, -torch.inf)
    chunks = chunks.gather(-1, values.argsort(descending=True, stable=True))
    ranks = torch.arange(chunks.shape[-1], device=scores.device)
    return chunks.where(ranks < counts.to(scores.device).view(-1, *[1] * (scores.ndim - 1)), -1)
