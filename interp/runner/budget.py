"""How many prompts go into a batch. A process that runs out of memory on a CPU is killed, so this
is settled beforehand, from the model's sizes."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from interp.common.advice import spelled
from interp.common.devices import free_memory
from interp.errors import InterpError, format_bytes
from interp.hooks.fusing import segment_tokens
from interp.hooks.model import HookedModel
from interp.hooks.variants import ELEMENTS
from interp.kernels.attention import QUERY_BLOCK
from interp.kernels.tap import LARGEST_BLOCK

Batch = TypeVar("Batch")

# Tokens times model width. A larger batch is no faster.
_FASTEST = {"cpu": 1 << 20}
_FASTEST_ELSEWHERE = 1 << 23
# A batch is saved only once it is done, so even a layerwise model takes no more tokens than this.
_MOST_TOKENS = 1 << 20
_SHARE_OF_FREE = 0.8
# Copies of a tensor that exist while it is built, masked or edited.
_COPIES = 4


@dataclass
class Budget:
    """``size`` bytes, of which a quarter are for the variants of a sweep."""

    model: HookedModel
    size: int
    halvings: int = 0

    @classmethod
    def of(cls, model: HookedModel, gigabytes: float | None) -> "Budget":
        """A batch passes through every device, so it must fit on the tightest."""
        if gigabytes is not None:
            return cls(model, int(gigabytes * 1e9))
        free = min(map(free_memory, model.devices))
        if model.cfg.weights == "streamed":
            free -= model.weight_bytes() - sum(
                p.nbytes for p in model.parameters() if not p.is_meta
            )
        return cls.within(model, free)

    @classmethod
    def within(cls, model: HookedModel, free: int) -> "Budget":
        return cls(model, max(0, int(_SHARE_OF_FREE * free)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Size the model's blocks and segments by it."""
        model = self.model
        before = model.block_elements, model.segment_tokens
        model.block_elements = self.block_elements
        model.segment_tokens = segment_tokens(model.cfg, self.size >> self.halvings)
        try:
            yield
        finally:
            model.block_elements, model.segment_tokens = before

    def needs(self, batch: int, length: int, watched: bool) -> int:
        """Bytes, as if in FP32. A ``watched`` pass goes in one piece, and holds a site of every
        layer."""
        model, cfg = self.model, self.model.cfg
        with self.applied():
            piece = length if watched else min(length, model.segment(batch))
        width, pair = cfg.d_model * cfg.n_streams, 2 * cfg.n_kv_heads * cfg.d_head
        recent = sum(min(length, layer.raw_reach or 0) for layer in model.geometry) * pair
        past = cfg.cache_per_token * length + recent + _COPIES * pair * length
        work = piece * cfg.work_per_token
        work += _COPIES * (min(piece, QUERY_BLOCK) * length + cfg.d_vocab)
        if watched:
            work += 2 * cfg.n_layers * length * width
        numbers = 4 * (past + work)
        if cfg.layerwise:
            # Every token's streams, and around the experts two inputs, a sum in FP32 and more.
            itemsize = min(weight.itemsize for weight in model.network.parameters())
            numbers += length * (itemsize * (width + 4 * cfg.d_model) + 8 * cfg.d_model)
        return int(batch * numbers)

    def batch(self, length: int, watched: bool = False) -> int:
        """``watched`` says that hooks will see whole prompts."""
        model, room = self.model, 3 * self.size // 4
        if model.cfg.layerwise:
            # Each pass widens the whole model, so a larger batch is always faster.
            watched = watched or model.is_hooked
            batches = range(1, _MOST_TOKENS // length + 1)
            size = bisect_right(batches, room, key=lambda n: self.needs(n, length, watched))
        else:
            fastest = _FASTEST.get(model.device.type, _FASTEST_ELSEWHERE)
            size = min(room // self.needs(1, length, True), fastest // (model.cfg.d_model * length))
        return max(1, size >> self.halvings)

    def sharing(
        self,
        batches: Iterable[Batch],
        shape: Callable[[Batch], Sequence[int]],
        watched: bool = False,
    ) -> Iterator[list[Batch]]:
        """Batches that fit into one pass together, given each one's ``shape``: prompts and length.

        That pays only if each pass fetches the weights. A hook must see one batch at a time.
        """
        if not self.model.cfg.layerwise or self.model.is_hooked:
            yield from ([batch] for batch in batches)
            return
        group: list[Batch] = []
        taken = Fraction()
        for batch in batches:
            prompts, length = shape(batch)
            share = Fraction(prompts, self.batch(length, watched))
            if group and taken + share > 1:
                yield group
                group, taken = [], Fraction()
            group.append(batch)
            taken += share
        if group:
            yield group

    def batch_bytes(self, length: int) -> int:
        batch = self.batch(length)
        watched = batch > 1 and not self.model.cfg.layerwise
        return self.needs(batch, length, watched) + 4 * _COPIES * self.variant_elements

    @property
    def block_elements(self) -> int:
        """For the kernels' blocks on an accelerator. They share the variants' quarter."""
        return max(1, min(LARGEST_BLOCK, self.size // 4 // (4 * _COPIES)) >> self.halvings)

    @property
    def variant_elements(self) -> int:
        # An accelerator waits on each pass, and a layerwise one widens the model: few are best.
        passes_are_cheap = self.model.device.type == "cpu" and not self.model.cfg.layerwise
        fastest = ELEMENTS if passes_are_cheap else 32 * ELEMENTS
        return max(1, min(fastest, self.size // 4 // (4 * _COPIES)) >> self.halvings)

    def require_one_prompt(self, length: int) -> None:
        if (needed := self.needs(1, length, watched=False)) > self.size:
            raise InterpError(
                f"one prompt of {length:,} tokens needs about {format_bytes(needed)}, and the "
                f"budget is {format_bytes(self.size)}: lower {spelled('length')}, or raise "
                f"{spelled('memory')}"
            )

    def halve(self, length: int) -> bool:
        """Use smaller batches from now on. Says whether there are any."""
        smallest = self.batch(length) == 1 and self.variant_elements <= self.model.cfg.d_vocab
        self.halvings += 1
        return not smallest
