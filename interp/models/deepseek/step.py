"""One piece of a pass on its way through the layers."""

from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.indexer import Selection
from interp.kernels.past import CachedSequence, Past, with_new_variants
from interp.kernels.rope import rotate_pairs
from interp.kernels.streams import Streams, Weights
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.transfer import to_device


@dataclass
class Step:
    """The tokens being computed, and the latest of what V4.1's layers hand on to later ones.

    Attributes:
        fp8_block: The inputs of a linear layer that share an FP8 scale; 0 for no rounding.
        pre: The weights with which the latest sublayer would read the streams.
    """

    tokens: Int[Tensor, "prompt pos"]
    past: Past
    tap: Tap
    rotary: Any
    fp8_block: int
    streams: Streams
    pre: Weights
    entries: tuple[CachedSequence, CachedSequence] | None = None
    index_keys: CachedSequence | None = None
    selection: Selection | None = None
    candidates: Selection | None = None
    positions: Int[Tensor, " pos"] = field(init=False)
    tokens_on_host: Int[Tensor, "prompt pos"] = field(init=False)

    def __post_init__(self) -> None:
        self.positions = self.past.positions(self.tokens.shape[1])
        self.tokens_on_host = self.tokens.cpu()

    def rotate(
        self, x: Float[Tensor, "batch pos head dim"], positions: Tensor, compressed: bool = True
    ) -> Tensor:
        return rotated(self.rotary, x, positions, compressed, self.tap)

    def inherit(self, x: Tensor, like: Tensor) -> Tensor:
        """An earlier layer's tensor, for a batch that more variants may have joined since."""
        return with_new_variants(x.to(like.device), len(like), len(self.tokens))

    def inherit_track(self, track: CachedSequence, like: Tensor) -> CachedSequence:
        # A piece with a row for each prompt, or one for all, is shared by all variants as it is.
        pieces = (
            piece.to(like.device) if len(piece) <= len(self.tokens) else self.inherit(piece, like)
            for piece in track.pieces
        )
        return CachedSequence(tuple(pieces), track.start)


def rotated(
    rotary: Any,
    x: Float[Tensor, "batch pos head dim"],
    positions: Tensor,
    compressed: bool,
    tap: Tap = NO_TAP,
) -> Tensor:
    """RoPE with the model's own frequencies: compressed layers have another set, with YaRN."""
    like = x.new_empty(0, dtype=torch.promote_types(x.dtype, torch.float32))
    kind = "compress" if compressed else "main"
    cos, sin = rotary(like, position_ids=to_device(positions[None], x.device), layer_type=kind)
    return tap.run(rotate_pairs, x, cos[0].to(x.device), sin[0].to(x.device))
