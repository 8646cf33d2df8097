"""MiniMax-M3. Nothing is pooled: a block scores as its best token, and each KV head chooses."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from interp.kernels.attention import RAW_SITES
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import best, best_token_scores
from interp.kernels.transfer import to_device
from interp.models.selectors.family import (
    ROTATED_SITES,
    Family,
    Hidden,
    Place,
    Step,
    indexer_sites,
    read,
    tokens_of,
)


class MiniMax(Family):
    before: ClassVar[Mapping[str, Place]] = {"ln1.hook_normalized": ("input_layernorm", 0)}
    after: ClassVar[Mapping[str, Place]] = {
        "hook_resid_mid": ("post_attention_layernorm", None),
        "ln2.hook_normalized": ("post_attention_layernorm", 0),
        "hook_mlp_out": ("mlp", 0),
    }
    own_axes: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "hook_index_k": ("batch", "pos", "dim"),
        "hook_index_scores": ("batch", "pos", "index_head", "entry"),
        "hook_selection": ("batch", "pos", "index_head", "rank"),
    }

    def sizes(self) -> dict[str, int]:
        return {
            "n_kv_heads": self.config.num_key_value_heads,
            "d_head": self.config.head_dim,
            "index_heads": self.config.index_n_heads,
            "d_index": self.config.index_head_dim,
        }

    def kernel_sizes(self) -> dict[str, int]:
        return {"choices": self.config.index_n_heads}

    def obstacle(self) -> str | None:
        if self.config.index_n_heads != self.config.num_key_value_heads:
            return "its indexer has not one head for each KV head"
        return super().obstacle()

    def geometry(self, module: Any) -> Geometry:
        if (indexer := module.indexer) is None:
            return Geometry()
        block = indexer.block_size
        return Geometry(block, block, topk=indexer.topk_blocks, index_only=True)

    def cache_per_token(self, module: Any) -> float:
        return 2 * module.k_proj.out_features + (module.indexer.head_dim if module.indexer else 0)

    def attention_sites(self, module: Any) -> Sequence[str]:
        own = indexer_sites("hook_index_k", "hook_index_q") if module.indexer else RAW_SITES
        return [*ROTATED_SITES, *own]

    def through(self, layer: Any, x: Tensor, tokens: Tensor) -> Tensor:
        return layer(x)

    def attention(self, module: Any, step: Step, h: Hidden) -> Tensor:
        q = module.q_proj(h).unflatten(-1, (-1, module.head_dim))
        q, source = self.grouped(module, step, q, h)
        tokens = self._chosen(module.indexer, step, h.detach()) if module.indexer else None
        return read(module, step, q, source, tokens)

    def _chosen(self, indexer: Any, step: Step, h: Hidden) -> Tensor | None:
        """The tokens that each query reads through each KV head; ``None`` if it keeps them all."""
        geometry, past, tap = step.geometry, step.past, step.tap.at("indexer")
        positions = past.positions(h.shape[1])
        k = self.rotated(indexer.k_norm(indexer.k_proj(h)[:, :, None]), positions)[:, :, 0]
        keys = past.extend((indexer, "keys"), tap("hook_index_k", k)[:, :, None])
        q = indexer.q_norm(indexer.q_proj(h).unflatten(-1, (-1, indexer.head_dim)))
        q = tap("hook_index_q", self.rotated(q, positions))
        count = geometry.entries_after(keys.stop - 1) + 1
        if count <= (geometry.topk or count) and not tap.watches_any():
            return None
        scores = best_token_scores(q, keys, geometry, tap)
        own = to_device(geometry.entries_after(positions), h.device)
        behind = own[:, None, None] - torch.arange(count, device=h.device)
        scores = scores.masked_fill((behind >= 0) & (behind < indexer.local_blocks), torch.inf)
        blocks = best(tap("hook_index_scores", scores).detach(), geometry.topk or count).int()
        return tokens_of(tap("hook_selection", blocks), step, with_open=False)
