"""The fused twin of ``attention.attend``.

A program takes one query and a tile of its heads. It fetches each tile of keys once for all those
heads, and keeps a running softmax. Its sums do not depend on what else is in the batch.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels import attention, tiles
from interp.kernels.attention import ATTENTION_SITES, Source
from interp.kernels.past import CachedSequence
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.transfer import to_device

_LOG2_E = tl.constexpr(1.4426950408889634)


class Tile(NamedTuple):
    heads: int
    keys: int
    warps: int
    stages: int = 2


_TILES = Tile(64, 64, 8), Tile(32, 32, 4), Tile(16, 32, 4), Tile(16, 16, 4)


def attend(
    q: Float[Tensor, "batch pos head dim"],
    sources: Sequence[Source],
    scale: float,
    tap: Tap = NO_TAP,
    softcap: float | None = None,
    sink: Float[Tensor, " head"] | None = None,
) -> Float[Tensor, "batch pos head dim"]:
    """Watched queries go through the plain kernel too, and it gives the heads that are edited.

    Every other head keeps its fused output, bit for bit. So looking changes nothing, and the
    difference in rounding between the two kernels is never taken for an edit's effect.
    """
    if softcap is not None or not _is_supported(sources):
        return attention.attend(q, sources, scale, tap, softcap, sink)
    z = _launch(q, sources, scale, sink)
    if tap.last_queries == 0 or not tap.watches(*ATTENTION_SITES):
        return z

    queries = slice(-(tap.last_queries or 0), None)
    watched = q[:, queries], [_for_queries(source, queries) for source in sources], scale
    edited = attention.attend(*watched, tap, sink=sink)
    if not edited.requires_grad:
        unedited = attention.attend(*watched, tap.muted(), sink=sink)
        edited = z[:, queries].where((edited == unedited).all(dim=-1, keepdim=True), edited)
    z[:, queries] = edited
    return z


def _is_supported(sources: Sequence[Source]) -> bool:
    """One or two, with values shaped like their keys. Only the last has a selection or a lift."""

    def layout(track: CachedSequence) -> tuple[object, ...]:
        return track.start, *(piece.shape for piece in track.pieces)

    alike = all(layout(source.keys) == layout(source.values) for source in sources)
    plain = all(each.selection is None and not each.lift for each in sources[:-1])
    return alike and plain and len(sources) <= 2


def _for_queries(source: Source, queries: slice) -> Source:
    selection = None if source.selection is None else source.selection[:, queries]
    first, stop = source.first[queries], source.stop[queries]
    return replace(source, first=first, stop=stop, selection=selection, bounds=None)


def _launch(q: Tensor, sources: Sequence[Source], scale: float, sink: Tensor | None) -> Tensor:
    batch, positions, heads, dim = q.shape
    tied = all(source.values is source.keys for source in sources)
    keys, origins = _table([source.keys for source in sources], batch)
    values = keys if tied else _table([source.values for source in sources], batch)[0]
    bounds = [
        torch.stack([source.first, source.stop]).clamp(source.keys.start, source.keys.stop)
        for source in sources
    ]
    if (selection := sources[-1].selection) is not None:
        selection = selection.expand(batch, positions, *selection.shape[2:]).int().contiguous()
    kv_heads, width = keys.shape[1], tiles.padded(dim, tiles.SHORTEST_SIDE)
    tile = _tile(heads // kv_heads, width * q.itemsize, tied, tiles.shared_memory(q.device))
    z = torch.empty_like(q, memory_format=torch.contiguous_format)
    _attend[(batch * positions * kv_heads * tiles.tiles_in(heads // kv_heads, tile.heads),)](
        q.contiguous(),
        keys,
        values,
        # 64-bit addresses cost a tenth of the speed.
        to_device(origins.int() if keys.numel() < 1 << 31 else origins, q.device),
        to_device(torch.stack(bounds).int(), q.device),
        selection,
        None if sink is None else sink.float().contiguous(),
        z,
        scale,
        sources[-1].lift,
        positions,
        0 if selection is None else selection.shape[-1],
        SOURCES=len(sources),
        TIED=tied,
        KV_HEADS=kv_heads,
        CHOICES=1 if selection is None else selection.shape[2:-1].numel(),
        GROUP=heads // kv_heads,
        DIM=dim,
        TILE_HEADS=tile.heads,
        TILE_KEYS=tile.keys,
        TILE_DIM=width,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return z


def _table(
    tracks: Sequence[CachedSequence], batch: int
) -> tuple[Float[Tensor, "row kv_head dim"], Int[Tensor, "batch source 3"]]:
    """The tracks as one table, in which variants that share a past share its rows.

    For each prompt and track: the item at which its first piece ends, and what to add to an item's
    number to get its row, before that item and from it on.
    """
    parts, origins, row, prompts = [], [], 0, torch.arange(batch, device="cpu")
    for track in tracks:
        first, *rest = track.pieces
        later = CachedSequence(tuple(rest)).whole() if rest else first[:, :0]
        split = track.start + first.shape[1]
        origin = [torch.full_like(prompts, split)]
        for piece, start in ((first, track.start), (later, split)):
            origin.append(row + prompts % len(piece) * piece.shape[1] - start)
            parts.append(piece.flatten(0, 1))
            row += len(parts[-1])
        origins.append(torch.stack(origin, dim=1))
    return torch.cat(parts), torch.stack(origins, dim=1)


def _tile(group: int, row_bytes: int, tied: bool, shared: int) -> Tile:
    """The fastest that fits in shared memory, with room to fetch keys while others are in use.

    A hook on the values unties them from the keys. They then get that room and not another tile,
    which would round differently.
    """

    def fits(tile: Tile, buffers: int) -> bool:
        rows = tile.heads + buffers * tile.keys
        return rows * row_bytes + 4 * tile.heads * tile.keys <= shared

    useful = (tile for tile in _TILES if tile.heads <= tiles.padded(group, tiles.SHORTEST_SIDE))
    tile = next((tile for tile in useful if fits(tile, 2)), _TILES[-1])
    return tile if fits(tile, 2 if tied else 4) else tile._replace(stages=1)


@triton.jit(do_not_specialize=["positions", "ranks"])
def _attend(
    Q: tl.tensor,
    KEYS: tl.tensor,
    VALUES: tl.tensor,
    ORIGINS: tl.tensor,
    BOUNDS: tl.tensor,
    SELECTION: tl.tensor,
    SINK: tl.tensor,
    Z: tl.tensor,
    scale: tl.tensor,
    lift: tl.tensor,
    positions: tl.tensor,
    ranks: tl.tensor,
    SOURCES: tl.constexpr,
    TIED: tl.constexpr,
    KV_HEADS: tl.constexpr,
    CHOICES: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    TILE_HEADS: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    TILE_DIM: tl.constexpr,
) -> None:
    program, head_tiles = tl.program_id(0), (GROUP + TILE_HEADS - 1) // TILE_HEADS
    query = (program // (KV_HEADS * head_tiles)).to(tl.int64)
    kv_head = program // head_tiles % KV_HEADS
    in_group = program % head_tiles * TILE_HEADS + tl.arange(0, TILE_HEADS)
    heads, dims = kv_head * GROUP + in_group, tl.arange(0, TILE_DIM)
    place = (query * KV_HEADS * GROUP + heads[:, None]) * DIM + dims[None, :]
    real = (in_group[:, None] < GROUP) & (dims[None, :] < DIM)
    q = tl.load(Q + place, real, 0.0)

    # The highest score so far, in base 2; the sum of the weights; and the weighted values.
    top = tl.full((TILE_HEADS,), -1e30, tl.float32)
    total = tl.zeros((TILE_HEADS,), tl.float32)
    read = tl.zeros((TILE_HEADS, TILE_DIM), tl.float32)
    if SINK is not None:
        top = tl.maximum(top, tl.load(SINK + heads, in_group < GROUP, 0.0) * _LOG2_E)
        total += 1.0

    # One loop takes both sources, so that the fetching of keys is never interrupted.
    origins, bounds = ORIGINS + query // positions * SOURCES * 3, BOUNDS + query % positions
    leading = _reach(origins, bounds, positions)
    last = _reach(origins + (SOURCES - 1) * 3, bounds + (SOURCES - 1) * 2 * positions, positions)
    leading_tiles = (SOURCES - 1) * tl.cdiv(leading[1] - leading[0], TILE_KEYS)
    count = last[1] - last[0] if SELECTION is None else ranks
    for tile in range(leading_tiles + tl.cdiv(count, TILE_KEYS)):
        is_last = tile >= leading_tiles
        first, stop, split, before, after = _either(is_last, last, leading)
        rank = (tile - is_last * leading_tiles) * TILE_KEYS + tl.arange(0, TILE_KEYS)
        key = first + rank
        if SELECTION is not None:
            choice = query * CHOICES + kv_head % CHOICES
            listed = tl.load(SELECTION + choice * ranks + rank, rank < ranks, -1)
            key = tl.where(is_last, listed, key)
        visible = (first <= key) & (key < stop)
        row = (key + tl.where(key < split, before, after)) * KV_HEADS + kv_head
        held = row[:, None] * DIM + dims[None, :]
        wanted = visible[:, None] & (dims[None, :] < DIM)
        k = tl.load(KEYS + held, wanted, 0.0)
        v = k if TIED else tl.load(VALUES + held, wanted, 0.0)

        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (scale * _LOG2_E)
        scores += tl.where(is_last, lift * _LOG2_E, 0.0)
        scores = tl.where(visible[None, :], scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, axis=1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        read = tl.dot(weights.to(v.dtype), v, read * fade[:, None], input_precision="ieee")
        top, total = higher, total * fade + tl.sum(weights, axis=1)

    # The highest score has a weight of 1, so the total is less only if nothing was read.
    tl.store(Z + place, (read / tl.maximum(total, 1.0)[:, None]).to(q.dtype), real)


@triton.jit
def _reach(origin: tl.tensor, bounds: tl.tensor, positions: tl.tensor) -> tl.tensor:
    """A query's first and stop in one source, and that source's three numbers from ``_table``."""
    first, stop = tl.load(bounds), tl.load(bounds + positions)
    return first, stop, tl.load(origin), tl.load(origin + 1), tl.load(origin + 2)


@triton.jit
def _either(choice: tl.tensor, yes: tl.tensor, no: tl.tensor) -> tl.tensor:
    return (
        tl.where(choice, yes[0], no[0]),
        tl.where(choice, yes[1], no[1]),
        tl.where(choice, yes[2], no[2]),
        tl.where(choice, yes[3], no[3]),
        tl.where(choice, yes[4], no[4]),
    )
