"""A layer's use of the KV cache: the windows that new tokens close, and what its queries read."""

import math
from collections.abc import Hashable
from dataclasses import replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.kernels.attention import ENTRY_SITES, Source
from interp.kernels.compress import windows
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Selection
from interp.kernels.past import CachedSequence, Past, tile, with_new_variants


def closing_windows(
    past: Past,
    name: Hashable,
    x: Float[Tensor, "batch pos ..."],
    geometry: Geometry,
    earlier: bool = False,
) -> tuple[
    Float[Tensor, "batch entry slot ..."], Bool[Tensor, "entry slot"], Int[Tensor, " entry"]
]:
    """Append ``x`` to the open window. For each window that closes: its slots, which of them hold
    a token, and the position at which its entry is rotated.

    With ``earlier``, if any closes, the slots of all windows before it come first.
    """
    tokens = past.extend(name, x, keep=None if earlier else geometry.window - 1)
    closing = range(geometry.entries_after(past.position), geometry.entries_after(tokens.stop))
    starts = geometry.rotated_at(torch.arange(closing.start, closing.stop))
    shown = range(closing.stop) if earlier and closing else closing
    return *windows(tokens, shown, geometry), starts


def raw_source(past: Past, name: Hashable, k: Tensor, v: Tensor, geometry: Geometry) -> Source:
    """Cache the new keys and values, and give the raw tokens that their queries read."""
    positions = past.positions(k.shape[1])
    tracks = past.extend_pair(name, k, v, geometry.raw_reach)
    return Source(*tracks, geometry.first_raw(positions), positions + 1)


def borrowed_source(source: Source, q: Tensor, prompts: int) -> Source:
    """What an earlier layer read, for a later one's queries. A sweep may have added rows since."""

    def grown(track: CachedSequence) -> CachedSequence:
        *shared, last = (piece.to(q.device) for piece in track.pieces)
        if len(last) == prompts < len(q):  # It may hold the whole prompt, so it stays shared.
            shared, last = [*shared, last], tile(last[:, :0], len(q))
        return replace(track, pieces=(*shared, with_new_variants(last, len(q), prompts)))

    if (mask := source.mask) is not None:
        kept = with_new_variants(mask.kept.to(q.device), len(q), prompts)
        mask = replace(mask, kept=kept, free=mask.free.to(q.device))
    return replace(source, keys=grown(source.keys), values=grown(source.values), mask=mask)


def entry_source(
    keys: CachedSequence,
    values: CachedSequence,
    positions: Int[Tensor, " pos"],
    geometry: Geometry,
    selection: Selection | None = None,
) -> Source:
    """The entries that have closed by each of these positions.

    The entries of k grids share the weight that those of one had, against raw tokens and the sink.
    """
    closed, lift = geometry.entries_after(positions + 1), math.log(1 / geometry.grids)
    return Source(keys, values, 0 * closed, closed, ENTRY_SITES, selection, lift=lift)
