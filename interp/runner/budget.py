"""How many prompts go into a batch. A process that runs out of memory on a CPU is killed, so this
is settled beforehand, from the model's sizes."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeVar

from interp.common.advice import spelled
from interp.common.devices import free_memory
from interp.errors import InterpError, format_bytes
from interp.hooks.edits.chunkkv import ChunkKV
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.variants import ELEMENTS
from interp.hooks.model.fusing import segment_tokens
from interp.hooks.model.hooked import HookedModel
from interp.kernels.attention import QUERY_BLOCK
from interp.kernels.tap import LARGEST_BLOCK

Batch = TypeVar("Batch")
# From a batch to its number of prompts, their length, and that of a stem that they share.
Shape = Callable[[Batch], Sequence[int]]

# Tokens times model width. A larger batch is no faster.
_FASTEST = {"cpu": 1 << 20}
_FASTEST_ELSEWHERE = 1 << 23
# A batch is saved only once it is done, so even a layerwise model takes no more tokens than this.
_MOST_TOKENS = 1 << 20
_MOST_STEMS = 16
_SHARE_OF_FREE = 0.8
# Copies of a tensor that exist while it is built, masked or edited.
_COPIES = 4
# The same for scores that are sorted, whose indices take twice the room.
_RANKING_COPIES = 8


@dataclass
class Budget:
    """``size`` bytes, of which a quarter are for the variants of a sweep.

    ``base`` has the arguments of a pass that do not depend on the memory.
    """

    model: HookedModel
    size: int
    base: Pass = PLAIN
    is_given: bool = False
    halvings: int = 0
    # Whether prompts of one shape go into one batch, whichever examples they are of.
    joins_examples = False

    @staticmethod
    def of(model: HookedModel, gigabytes: float | None, base: Pass = PLAIN) -> "Budget":
        """A batch passes through every device, so it must fit on the tightest."""
        kind = LayerwiseBudget if model.cfg.layerwise else Budget
        if gigabytes is not None:
            return kind(model, int(gigabytes * 1e9), base, is_given=True)
        free = min(map(free_memory, model.devices))
        if model.cfg.weights == "streamed":
            free -= model.weight_bytes() - sum(
                p.nbytes for p in model.parameters() if not p.is_meta
            )
        return kind(model, max(0, int(_SHARE_OF_FREE * free)), base)

    def with_weights_loaded(self) -> "Budget":
        """For a model without its weights: what those would leave."""
        free = getattr(self.model.network, "planned_free", None) or 0
        return (
            self if self.is_given or free <= 0 else replace(self, size=int(_SHARE_OF_FREE * free))
        )

    @property
    def how(self) -> Pass:
        """With blocks and segments that fit."""
        segment = segment_tokens(self.model.cfg, self.size >> self.halvings)
        return replace(self.base, block_elements=self.block_elements, segment_tokens=segment)

    @property
    def left(self) -> dict[str, float]:
        """What a press left of the cache of the latest batch, which is one prompt."""
        return dict(self.base.left or {}) if self.model.press else {}

    def needs(self, batch: int, length: int, watched: bool) -> int:
        """Bytes, as if in FP32. A ``watched`` pass goes in one piece, and holds a site of every
        layer."""
        model, cfg = self.model, self.model.cfg
        whole = model.whole_passes or self.base.whole
        piece = length if watched or whole else min(length, model.segment(batch, self.how))
        width, pair = cfg.d_model * cfg.n_streams, 2 * cfg.n_kv_heads * cfg.d_head
        recent = sum(min(length, layer.raw_reach or 0) for layer in model.geometry) * pair
        past = model.cache_per_token * length + recent + _COPIES * pair * length
        work = piece * cfg.work_per_token + cfg.work_per_prompt
        work += _COPIES * (min(piece, QUERY_BLOCK) * length + cfg.d_vocab)
        work += self._choosing(length, piece, watched)
        if whole:  # Its network may make logits for every position.
            work += length * cfg.d_vocab
        if watched:
            work += 2 * cfg.n_layers * length * width
        return int(batch * 4 * (past + work))

    def _choosing(self, length: int, piece: int, watched: bool) -> int:
        """The numbers that a scheme holds for one prompt, each head having its own."""
        model = self.model
        if (scheme := model.scheme) is None:
            return 0
        if model.press is not None:  # A guess, since a black box may hold anything.
            return model.cfg.n_heads * _COPIES * min(QUERY_BLOCK, length) * length
        if isinstance(scheme, ChunkKV):
            return model.cfg.n_heads * _COPIES * min(scheme.window, length) * length
        after = length + 1 - scheme.cut_in(length, self.base.question or 1)
        queries = length if watched or model.runs_whole(self.base) else min(piece, max(1, after))
        pages = length // min(layer.stride for layer in model.geometry if layer.stride)
        masks = _COPIES * min(queries, QUERY_BLOCK) * length
        return model.cfg.n_heads * (_RANKING_COPIES * queries * pages + masks)

    def batch(self, length: int, watched: bool = False, stem: int = 0) -> int:
        """``watched`` says that hooks will see whole prompts. Else they fork from any ``stem``."""
        if self.model.press is not None:  # It takes prompts singly, and each ends when it is done.
            return 1
        room = 3 * self.size // 4
        most = self._largest_batch(length, watched, room)
        # A scheme's scores copy the keys for each prompt.
        if stem and not (watched or self.model.runs_whole(self.base) or self.model.scheme):
            forks = (room - self.needs(1, length, False)) // self._fork_needs(length, stem)
            most = max(most, min(forks, self._most_tokens // (length - stem)))
        return max(1, most >> self.halvings)

    def stems(self, length: int) -> int:
        """How many pasts of one haystack to keep, one for each edit of it or each shifted copy."""
        return max(1, min(_MOST_STEMS, self.size // 8 // self.needs(1, length, False)))

    def _fork_needs(self, length: int, stem: int) -> int:
        """The bytes of one more question. A kernel may copy one layer's past for it."""
        cfg, own, layers = self.model.cfg, length - stem, self.model.geometry
        pair = 2 * cfg.n_kv_heads * cfg.d_head
        recent = sum(min(length, layer.raw_reach or 0) for layer in layers)
        past = self.model.cache_per_token * own + pair * (
            recent + max(x.most_keys(length) for x in layers)
        )
        work = own * cfg.work_per_token + _COPIES * (min(own, QUERY_BLOCK) * length + cfg.d_vocab)
        return int(4 * (past + work + cfg.work_per_prompt))

    @property
    def _most_tokens(self) -> int:
        return _FASTEST.get(self.model.device.type, _FASTEST_ELSEWHERE) // self.model.cfg.d_model

    def _largest_batch(self, length: int, watched: bool, room: int) -> int:
        return min(room // self.needs(1, length, True), self._most_tokens // length)

    def shards_at_once(self, prompts: int, length: int) -> int:
        """How many shards of so many prompts it pays to compute together."""
        return 1

    def sharing(
        self, batches: Iterable[Batch], shape: Shape[Batch], watched: bool = False
    ) -> Iterator[list[Batch]]:
        """Batches in groups that go through the model as one."""
        return ([batch] for batch in batches)

    def batch_bytes(self, length: int) -> int:
        batch = self.batch(length)
        watched = batch > 1 and not self.joins_examples
        return self.needs(batch, length, watched) + 4 * _COPIES * self.variant_elements

    @property
    def _passes_are_cheap(self) -> bool:
        return self.model.device.type == "cpu"  # An accelerator waits on each.

    @property
    def block_elements(self) -> int:
        """For the kernels' blocks on an accelerator. They share the variants' quarter."""
        return max(1, min(LARGEST_BLOCK, self.size // 4 // (4 * _COPIES)) >> self.halvings)

    @property
    def variant_elements(self) -> int:
        fastest = ELEMENTS if self._passes_are_cheap else 32 * ELEMENTS
        return max(1, min(fastest, self.size // 4 // (4 * _COPIES)) >> self.halvings)

    def require_one_prompt(self, length: int) -> None:
        if (needed := self.needs(1, length, watched=False)) > self.size:
            raise InterpError(
                f"one prompt of {length:,} tokens needs about {format_bytes(needed)}, and the "
                f"budget is {format_bytes(self.size)}: lower {spelled('length')}, or raise "
                f"{spelled('memory')}"
            )

    def halve(self, length: int) -> None:
        """Use smaller batches from now on. Raises if there are none."""
        if self.batch(length) == 1 and self.variant_elements <= self.model.cfg.d_vocab:
            raise InterpError(
                f"{self.model.device} ran out of memory on a single prompt of {length:,} tokens: "
                f"lower {spelled('length')}, or use {spelled('device', 'auto')}"
            ) from None
        self.halvings += 1


class LayerwiseBudget(Budget):
    """Each pass fetches all the weights, so the fewer passes the better."""

    joins_examples = True

    def needs(self, batch: int, length: int, watched: bool) -> int:
        # Every token's streams, and around the experts two inputs, a sum in FP32 and more.
        cfg, itemsize = self.model.cfg, min(x.itemsize for x in self.model.network.parameters())
        per_token = cfg.d_model * (itemsize * (cfg.n_streams + 4) + 8)
        return super().needs(batch, length, watched) + batch * length * per_token

    def _largest_batch(self, length: int, watched: bool, room: int) -> int:
        watched, batches = (
            watched or self.model.runs_whole(self.base),
            range(1, _MOST_TOKENS // length + 1),
        )
        return bisect_right(batches, room, key=lambda count: self.needs(count, length, watched))

    def shards_at_once(self, prompts: int, length: int) -> int:
        return max(1, self.batch(length) // prompts)

    def sharing(
        self, batches: Iterable[Batch], shape: Shape[Batch], watched: bool = False
    ) -> Iterator[list[Batch]]:
        if self.model.runs_whole(self.base):  # A hook must see one batch at a time.
            yield from super().sharing(batches, shape)
            return
        group: list[Batch] = []
        taken = Fraction()
        for batch in batches:
            prompts, length, stem = shape(batch)
            alone = Fraction(1, self.batch(length, watched))
            forks = Fraction(prompts, self.batch(length, watched, stem))
            share = min(prompts * alone, alone + forks)
            if group and taken + share > 1:
                yield group
                group, taken = [], Fraction()
            group.append(batch)
            taken += share
        if group:
            yield group

    @property
    def _most_tokens(self) -> int:
        return _MOST_TOKENS

    @property
    def _passes_are_cheap(self) -> bool:
        return False
