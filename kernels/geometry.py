"""Which tokens a layer pools and which it reads raw. Pure arithmetic on positions."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

Position = TypeVar("Position", int, "Tensor", "ndarray")

# transformers' recurrent layers take several tokens in whole chunks of so many.
SCAN_CHUNK = 64


@dataclass(frozen=True)
class Geometry:
    """One layer's memory. The default is full attention.

    Attributes:
        window: Tokens pooled into one entry; 0 if the layer pools nothing.
        stride: Tokens between two entries; 0 if the layer pools nothing.
        offset: Every window closes this many tokens early.
        local: Raw tokens that a query reads, its own included; ``None`` for all of them, and 0 in
            a recurrent layer.
        open_tail: Read only the raw tokens that no entry of the first grid covers yet.
        entries_from: The layer whose entries this one reads, if they are not its own.
        cycle: How many adjacent slots gate cycling rotates together; 0 if the gate has the same
            parameters at every slot.
        topk: How many entries an indexer keeps for each query; 0 if all are read.
        index_only: The entries are only an indexer's keys. A query reads the raw tokens of the
            windows that it selects, and of the open one.
        ratio: In the place of a ``topk``, the share of the windows that a scheme drops.
        grids: At how many offsets the compressor runs. Their entries alternate in one sequence,
            ``stride`` tokens apart.
    """

    window: int = 0
    stride: int = 0
    offset: int = 0
    local: int | None = None
    open_tail: bool = False
    entries_from: int | None = None
    cycle: int = field(default=0, compare=False)
    topk: int = field(default=0, compare=False)
    index_only: bool = False
    ratio: float = field(default=0, compare=False)
    grids: int = 1

    @property
    def block(self) -> int:
        """Tokens between two entries of one grid: the stride that the weights were trained for."""
        return self.stride * self.grids

    @property
    def compressed(self) -> bool:
        """Whether attention reads entries."""
        return self.stride > 0 and not self.index_only

    @property
    def raw_reach(self) -> int | None:
        """The most raw tokens that any query reads; ``None`` if there is no bound."""
        return self.block if self.open_tail else self.local

    @property
    def kept_per_token(self) -> float:
        """Entries, or raw tokens, by which the layer's own cache grows with each token."""
        if self.compressed:
            return 1 / self.stride if self.entries_from is None else 0
        return 1 if self.local is None else 0

    def moved(self, tokens: int) -> "Geometry":
        """With any windows closing so many tokens earlier."""
        return replace(self, offset=(self.offset + tokens) % self.block) if self.stride else self

    def with_grids(self, grids: int) -> "Geometry":
        return replace(self, stride=self.block // grids, grids=grids)

    def budget(self, tokens: int) -> int:
        """How many windows over so many tokens are kept; 0 for all. It ignores the offset."""
        if not self.ratio:
            return self.topk
        return max(1, int(-(-tokens // self.stride) * (1 - self.ratio)))

    def most_keys(self, length: int) -> int:
        """The raw tokens and entries that the layer holds after so many tokens, at most."""
        entries = self.entries_after(length) if self.compressed else 0
        return (length if self.raw_reach is None else min(length, self.raw_reach)) + entries

    def entries_after(self, tokens: Position) -> Position:
        """How many entries have closed once this many tokens have been seen."""
        return (tokens + self.offset % self.stride) // self.stride

    def block_start(self, entry: Position) -> Position:
        """The first position of the stride block that ends with this entry's window."""
        return entry * self.stride - self.offset % self.stride

    def rotated_at(self, entry: Position) -> Position:
        """An entry's position for RoPE: the start of its block, on its own grid."""
        return self.block_start(entry + 1) - self.block

    def slot(self, entries: "Tensor", positions: "Tensor") -> "Tensor":
        """Where a position stands in an entry's window; outside 0..window-1 if it is not in it."""
        return positions - self.block_start(entries + 1) + self.window

    def phase(self, slot: Position) -> Position:
        """The phase of the tokens that stand at a slot."""
        return (slot - self.window - self.offset) % self.stride

    def holds(self, entries: "Tensor", positions: "Tensor") -> "Tensor":
        slot = self.slot(entries, positions)
        return (slot >= 0) & (slot < self.window)

    def held_from(self, position: Position) -> Position:
        """The most tokens from this position on that one window holds."""
        return self.block_start(self.entries_after(position + self.window)) - position

    def first_raw(self, positions: "Tensor") -> "Tensor":
        """The oldest raw token that each query reads."""
        if self.open_tail:
            return (positions + 1 - (positions + 1 + self.offset) % self.block).clamp(min=0)
        if self.local is None:
            return positions * 0
        return (positions + 1 - self.local).clamp(min=0)
