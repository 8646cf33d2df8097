"""Qwen3.8-Flash-Next. A block's index key is the mean of its tokens' keys."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from interp.kernels.cache import closing_windows
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Selection, select
from interp.kernels.past import tile
from interp.kernels.tap import Tap
from interp.models.calling import is_hooked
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


class Qwen(Family):
    before: ClassVar[Mapping[str, Place]] = {
        "hook_ple_out": ("ple", 0),
        "attn_hc.hook_post_mix": ("attn_hyper_connection", 2),
        "ln1.hook_normalized": ("attn_hyper_connection", 0),
    }
    after: ClassVar[Mapping[str, Place]] = {
        "hook_resid_mid": ("mlp_hyper_connection", None),
        "mlp_hc.hook_post_mix": ("mlp_hyper_connection", 2),
        "ln2.hook_normalized": ("mlp_hyper_connection", 0),
        "hook_mlp_out": ("mlp", 0),
    }

    def sizes(self) -> dict[str, int]:
        return {
            "n_kv_heads": self.config.num_key_value_heads,
            "d_head": self.config.head_dim,
            "n_streams": self.config.hc_count,
            "index_heads": self.config.indexer_n_heads,
            "d_index": self.config.indexer_head_dim,
        }

    def geometry(self, module: Any) -> Geometry:
        block = module.indexer.compress_ratio
        return Geometry(block, block, topk=module.indexer.block_topk, index_only=True)

    def cache_per_token(self, module: Any) -> float:
        indexer = module.indexer
        return 2 * module.k_proj.out_features + indexer.index_head_dim / indexer.compress_ratio

    def attention_sites(self, module: Any) -> Sequence[str]:
        own = "compress.hook_payload", "compress.hook_pooled", "hook_index_k", "hook_index_q"
        return [*ROTATED_SITES, *indexer_sites(*own), "hook_output_gate"]

    def through(self, layer: Any, x: Tensor, tokens: Tensor) -> Tensor:
        return layer(x.flatten(2), None, ple_input_ids=tile(tokens, len(x))).view(x.shape)

    def final(self, x: Tensor, tap: Tap) -> Hidden:
        return self.text.hyper_connection_mixer(x.flatten(2))

    def attention(self, module: Any, step: Step, h: Hidden) -> Tensor:
        q, gate = module.q_proj(h).unflatten(-1, (-1, 2 * module.head_dim)).chunk(2, dim=-1)
        q, source = self.grouped(module, step, q, h)
        z = read(module, step, q, source, self._chosen(module.indexer, step, h.detach()))
        return z * step.tap("hook_output_gate", gate.sigmoid())

    def _chosen(self, indexer: Any, step: Step, h: Hidden) -> Selection | None:
        """The tokens that each query reads; ``None`` if it keeps every block."""
        geometry, past, tap = step.geometry, step.past, step.tap.at("indexer")
        positions, dim = past.positions(h.shape[1]), indexer.index_head_dim
        projected = indexer.index_qk_proj(h).unflatten(-1, (-1, dim))
        q, k = projected.split([indexer.index_n_heads, 1], dim=2)
        slots, filled, starts = closing_windows(past, (indexer, "tokens"), k, geometry)
        filled = filled[..., None, None]
        mean = (tap("compress.hook_payload", slots).float() * filled).sum(dim=2) / filled.sum(dim=1)
        pooled = indexer.k_layernorm(tap("compress.hook_pooled", mean.to(k.dtype)))
        keys = past.extend((indexer, "keys"), tap("hook_index_k", self.rotated(pooled, starts)))
        is_watched = tap.watches_any() or is_hooked(indexer.q_layernorm)
        if keys.stop <= (geometry.topk or keys.stop) and not is_watched:
            return None
        q = tap("hook_index_q", self.rotated(indexer.q_layernorm(q), positions))
        weights = torch.full(q.shape[:3], dim**-0.5, device=q.device)
        closed = geometry.entries_after(positions + 1)
        blocks, _ = select(q, keys, weights, closed, geometry.topk, tap=tap)
        return tokens_of(blocks, step, with_open=True)
