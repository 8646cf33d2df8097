"""The fused twin of ``indexer.index_scores``. No head's scores leave the chip."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels import tiles
from interp.kernels.past import CachedSequence
from interp.kernels.transfer import to_device


class Tile(NamedTuple):
    """``columns`` counts the heads of all its queries."""

    columns: int
    entries: int
    warps: int
    stages: int


def index_scores(
    q: Float[Tensor, "batch pos index_head dim"],
    keys: CachedSequence,
    weights: Float[Tensor, "batch pos index_head"],
    closed: Int[Tensor, " pos"],
) -> Float[Tensor, "batch pos entry"]:
    batch, positions, heads, dim = q.shape
    q, weights = q.contiguous(), weights.float().expand(q.shape[:3]).contiguous()
    closed = to_device(closed, q.device).contiguous()
    width = tiles.padded(dim, tiles.SHORTEST_SIDE)
    tile = _tile(q.itemsize, width, tiles.shared_memory(q.device))
    queries = max(1, tile.columns // tiles.padded(heads))
    scores, start = q.new_empty(batch, positions, keys.stop, dtype=torch.float32), 0
    for piece in keys.pieces:
        if piece.shape[1]:
            _index_scores[(batch * tiles.tiles_in(positions, queries),)](
                q,
                piece.expand(-1, -1, 1, dim).contiguous(),
                weights,
                closed,
                scores,
                positions,
                len(piece),
                start,
                piece.shape[1],
                keys.stop,
                HEADS=heads,
                DIM=dim,
                TILE_QUERIES=queries,
                TILE_HEADS=tiles.padded(heads),
                TILE_ENTRIES=tile.entries,
                TILE_DIM=width,
                num_warps=tile.warps,
                num_stages=tile.stages,
            )
        start += piece.shape[1]
    return scores


def _tile(itemsize: int, width: int, shared: int) -> Tile:
    """The fastest that fits in shared memory. FP32 has no tensor cores to feed."""
    for tile in (Tile(128, 64, 4, 3), Tile(64, 64, 4, 2))[itemsize > 2 :]:
        if (tile.columns + tile.stages * tile.entries) * width * itemsize < shared:
            return tile
    return Tile(32, 32, 4, 1)


@triton.jit(
    do_not_specialize=["positions", "prompts", "start", "count", "all_entries"],
    do_not_specialize_on_alignment=["WEIGHTS", "CLOSED"],
)
def _index_scores(
    Q: tl.tensor,
    KEYS: tl.tensor,
    WEIGHTS: tl.tensor,
    CLOSED: tl.tensor,
    SCORES: tl.tensor,
    positions: tl.tensor,
    prompts: tl.tensor,
    start: tl.tensor,
    count: tl.tensor,
    all_entries: tl.tensor,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    TILE_QUERIES: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_ENTRIES: tl.constexpr,
    TILE_DIM: tl.constexpr,
) -> None:
    """For the ``count`` entries from ``start`` on, which are held once for each of ``prompts``."""
    query_tiles = tl.cdiv(positions, TILE_QUERIES)
    batch = (tl.program_id(0) // query_tiles).to(tl.int64)
    first = tl.program_id(0) % query_tiles * TILE_QUERIES
    columns, dims = tl.arange(0, TILE_QUERIES * TILE_HEADS), tl.arange(0, TILE_DIM)
    pos, head = first + columns // TILE_HEADS, columns % TILE_HEADS
    place, real = (batch * positions + pos) * HEADS + head, (pos < positions) & (head < HEADS)
    q = tl.load(
        Q + place[None, :] * DIM + dims[:, None], real[None, :] & (dims[:, None] < DIM), 0.0
    )
    weights = tl.load(WEIGHTS + place, real, 0.0)
    queries = first + tl.arange(0, TILE_QUERIES)
    closed = tl.load(CLOSED + queries, queries < positions, 0).to(tl.int32) - start
    keys = KEYS + batch % prompts * count * DIM
    rows = SCORES + (batch * positions + queries) * all_entries + start

    for at in range(0, count, TILE_ENTRIES):
        entries = at + tl.arange(0, TILE_ENTRIES)[:, None]
        k = tl.load(
            keys + entries * DIM + dims[None, :], (entries < count) & (dims[None, :] < DIM), 0.0
        )
        by_head = tl.maximum(tl.dot(k, q, input_precision="ieee"), 0.0) * weights[None, :]
        scores = tl.sum(tl.reshape(by_head, (TILE_ENTRIES, TILE_QUERIES, TILE_HEADS)), axis=2)
        scores = tl.where(entries < closed[None, :], scores, float("-inf"))
        tl.store(
            rows[None, :] + entries, scores, (entries < count) & (queries[None, :] < positions)
        )
