"""The KV cache: raw keys and values, entries, and the open window. It can be forked.

A continuation may hold several *variants* of each prompt, stacked variant by variant along the
batch axis. They all read the one stored copy of the prompt's past.
"""

from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.tap import Tap


@dataclass(frozen=True)
class CachedSequence:
    """Items ``start``, ``start + 1``, ... of a sequence, in pieces along axis 1.

    The last piece has the full batch. An earlier one is shared between variants.
    """

    pieces: tuple[Tensor, ...]
    start: int = 0

    @property
    def stop(self) -> int:
        return self.start + sum(piece.shape[1] for piece in self.pieces)

    @property
    def requires_grad(self) -> bool:
        return any(piece.requires_grad for piece in self.pieces)

    def whole(self) -> Tensor:
        """One tensor, in which every variant has its own copy of the shared pieces."""
        if len(self.pieces) == 1:
            return self.pieces[0]
        batch = self.pieces[-1].shape[0]
        return torch.cat([tile(piece, batch) for piece in self.pieces], dim=1)

    def between(self, first: int, stop: int) -> "CachedSequence":
        """The items from ``first`` up to ``stop``, as far as they are held."""
        first = min(max(first, self.start), self.stop)
        pieces, at = [], self.start
        for piece in self.pieces:
            pieces.append(piece[:, max(first - at, 0) : max(stop - at, 0)])
            at += piece.shape[1]
        return CachedSequence(tuple(pieces), first)


@dataclass
class Past:
    """The KV cache of every layer after ``position`` tokens. No stored tensor is ever changed."""

    position: int = 0
    tracks: MutableMapping[Hashable, CachedSequence] = field(default_factory=dict)
    remember: bool = True
    # The tokens of the whole prompt, which some position encodings depend on.
    length: int = 0
    # The same without an answer that follows it, for all rows or for each. A scheme cuts by it.
    prompts: tuple[int, ...] = ()
    # For each of those, the first position after a scheme's cut.
    cuts: tuple[int, ...] = ()

    def positions(self, count: int) -> Int[Tensor, " pos"]:
        """Those of the next ``count`` tokens."""
        return torch.arange(self.position, self.position + count)

    def fork(self) -> "Past":
        """A read-only view: a pass that continues from it leaves this past as it is."""
        return replace(self, remember=False)

    def store(self, name: Hashable, state: Tensor) -> None:
        if self.remember:
            self.tracks[name] = CachedSequence((state,))

    def recalled(self, name: Hashable, initial: Tensor) -> Tensor:
        """What was last stored, with as many rows as ``initial``."""
        return tile(self.tracks[name].whole(), len(initial)) if name in self.tracks else initial

    def extend(self, name: Hashable, new: Tensor, keep: int | None = None) -> CachedSequence:
        """Return the track with ``new`` appended, and remember its last ``keep`` items."""
        old = self.tracks.get(name)
        if old is None:
            track = CachedSequence((new,))
        elif len(old.pieces[-1]) == len(new):
            *shared, last = old.pieces
            track = CachedSequence((*shared, torch.cat([last, new], dim=1)), old.start)
        else:
            track = CachedSequence((*old.pieces, new), old.start)
        if self.remember and keep is None:
            self.tracks[name] = track
        elif self.remember and keep is not None:
            kept = track.between(track.stop - keep, track.stop)
            # A slice would hold on to the whole of the tensor that it was cut from.
            self.tracks[name] = CachedSequence((kept.whole().clone(),), kept.start)
        return track

    def extend_pair(
        self, name: Hashable, keys: Tensor, values: Tensor, keep: int | None = None
    ) -> tuple[CachedSequence, CachedSequence]:
        """Extend keys and values. While they are one tensor, they are one track too."""
        key_name, value_name = (name, "keys"), (name, "values")
        tied = keys is values and self.tracks.get(key_name) is self.tracks.get(value_name)
        key_track = self.extend(key_name, keys, keep)
        if not tied:
            return key_track, self.extend(value_name, values, keep)
        if self.remember:
            self.tracks[value_name] = self.tracks[key_name]
        return key_track, key_track


@dataclass(frozen=True)
class Piece:
    """Consecutive tokens of a pass, of which the last ``keep`` need logits.

    The pieces of a pass share their past's tracks, and each has its own position. A layer must
    take them in order, but one piece need not go through all layers before the next starts.
    """

    tokens: Int[Tensor, "batch pos"]
    past: Past
    tap: Tap
    keep: int
    # Whether a bar may show the layers that it has been through.
    progress: bool = True
    # What computes it, if not the model's adapter.
    compute: Callable[[Tensor, Past, Tap, int], Tensor] | None = None


def with_new_variants(tensor: Tensor, batch: int, prompts: int) -> Tensor:
    """Fill ``tensor`` up to ``batch`` rows with copies of its first variant, the clean one."""
    if len(tensor) == batch:
        return tensor
    return torch.cat([tensor, tile(tensor[:prompts], batch - len(tensor))])


def tile(tensor: Tensor, batch: int) -> Tensor:
    """Repeat one variant's rows until there are ``batch`` of them."""
    if tensor.shape[0] == batch:
        return tensor
    return tensor.repeat(batch // tensor.shape[0], *[1] * (tensor.ndim - 1))


def shared_product(
    left: Float[Tensor, "batch head pos inner"], right: Float[Tensor, "prompt kv_head inner outer"]
) -> Float[Tensor, "batch head pos outer"]:
    """Multiply without copying ``right`` for the variants and query heads that share it."""
    batch, heads, positions, inner = left.shape
    prompts, kv_heads, _, outer = right.shape
    variants, rows = batch // prompts, heads // kv_heads * positions
    left = left.reshape(variants, prompts, kv_heads, rows, inner).permute(1, 2, 0, 3, 4)
    result = left.reshape(prompts, kv_heads, variants * rows, inner) @ right
    result = result.view(prompts, kv_heads, variants, rows, outer).permute(2, 0, 1, 3, 4)
    return result.reshape(batch, heads, positions, outer)
