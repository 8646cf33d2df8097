"""How many prompts go into a batch. A process that runs out of memory on a CPU is killed, so this
is settled beforehand, from the model's sizes."""

from dataclasses import dataclass

from interp.devices import free_memory
from interp.errors import InterpError, format_bytes
from interp.hooks.model import SEGMENT, HookedModel
from interp.hooks.sweep import ELEMENTS
from interp.kernels.attention import QUERY_BLOCK

# Tokens times model width. A larger batch is no faster.
_FASTEST = {"cpu": 1 << 19}
_FASTEST_ELSEWHERE = 1 << 23
_SHARE_OF_FREE = 0.8
# Tensors of the model's width that are alive at once inside a layer, its MLP's included.
_LIVE = 24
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
        size = _SHARE_OF_FREE * free_memory(model.device) if gigabytes is None else gigabytes * 1e9
        return cls(model, int(size))

    def prompt_bytes(self, length: int, watched: bool) -> int:
        """In FP32. A ``watched`` pass goes in one piece, and holds a site of every layer."""
        cfg, piece = self.model.cfg, length if watched else min(length, SEGMENT)
        width, pair = cfg.d_model * cfg.n_streams, 2 * cfg.n_kv_heads * cfg.d_head
        recent = sum(min(length, layer.raw_reach or 0) for layer in self.model.geometry) * pair
        past = cfg.cache_per_token * length + recent + _COPIES * pair * length
        work = piece * (_LIVE * width + _COPIES * cfg.n_heads * cfg.d_head)
        work += _COPIES * (min(piece, QUERY_BLOCK) * length + cfg.d_vocab)
        return 4 * int(past + work + watched * 2 * cfg.n_layers * length * width)

    def batch(self, length: int) -> int:
        fastest = _FASTEST.get(self.model.device.type, _FASTEST_ELSEWHERE)
        fits = 3 * self.size // 4 // self.prompt_bytes(length, watched=True)
        return max(1, min(fits, fastest // (self.model.cfg.d_model * length)) >> self.halvings)

    def batch_bytes(self, length: int) -> int:
        batch = self.batch(length)
        return batch * self.prompt_bytes(length, batch > 1) + 4 * _COPIES * self.variant_elements

    @property
    def variant_elements(self) -> int:
        # An accelerator waits on each pass, so there it pays to have few.
        fastest = ELEMENTS if self.model.device.type == "cpu" else 32 * ELEMENTS
        return max(1, min(fastest, self.size // 4 // (4 * _COPIES)) >> self.halvings)

    def require_one_prompt(self, length: int) -> None:
        if (needed := self.prompt_bytes(length, watched=False)) > self.size:
            raise InterpError(
                f"one prompt of {length:,} tokens needs about {format_bytes(needed)}, and the "
                f"budget is {format_bytes(self.size)}: lower --length, or raise --memory"
            )

    def halve(self, length: int) -> bool:
        """Use smaller batches from now on. Says whether there are any."""
        smallest = self.batch(length) == 1 and self.variant_elements <= self.model.cfg.d_vocab
        self.halvings += 1
        return not smallest
