"""How fast this machine does the parts of a pass, from timing each for a moment."""

from dataclasses import dataclass

import torch

from interp.common.timing import best_seconds
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import indexer_site
from interp.kernels.attention import QUERY_BLOCK, Source, attend
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import select
from interp.kernels.past import CachedSequence
from interp.kernels.tap import Tap

# About how often a layer writes a new copy of its queries, and each sublayer of the streams.
_WRITES = {"plain": 16, "fused": 3}


@dataclass(frozen=True)
class Attention:
    """What decides the cost of a layer's attention.

    Attributes:
        scores_tokens: Whether its indexer has a key for each token, and not for each window.
    """

    geometry: Geometry
    has_indexer: bool
    has_sink: bool
    scores_tokens: bool

    @classmethod
    def of(cls, model: HookedModel, layer: int) -> "Attention":
        sites = (f"blocks.{layer}.attn.{x}" for x in ("indexer.hook_selection", "hook_sink_scores"))
        geometry, (selects, has_sink) = model.geometry[layer], (x in model.site_axes for x in sites)
        keys = model.site_axes.get(indexer_site(layer, "index_k")) or ()
        return cls(geometry, selects and geometry.stride > 0, has_sink, "pos" in keys)

    def scored(self, position: int) -> int:
        """The keys that its indexer scores for a query at this position."""
        if not self.has_indexer:
            return 0
        return position + 1 if self.scores_tokens else self.geometry.entries_after(position + 1)

    def most_raw(self, raw: int) -> int:
        """How many of so many raw tokens a query reads."""
        geometry = self.geometry
        selects = geometry.index_only and geometry.topk
        return min(raw, (geometry.topk + 1) * geometry.stride) if selects else raw

    def keys(self, position: int) -> tuple[int, int]:
        """The raw tokens and the entries that a query at this position can read."""
        raw = min(position + 1, self.geometry.raw_reach or position + 1)
        return raw, self.geometry.most_keys(position + 1) - raw

    def operations(self, model: HookedModel, position: int) -> float:
        cfg, (raw, entries) = model.cfg, self.keys(position)
        scoring = 2 * cfg.index_heads * cfg.d_index * self.scored(position)
        read = self.most_raw(raw) + min(entries, self.geometry.topk or entries)
        return 4 * cfg.n_heads * cfg.d_head * read + scoring

    def seconds(self, model: HookedModel, position: int) -> float:
        """For one query, from running the kernels on a block of random ones."""
        cfg, geometry = model.cfg, self.geometry
        # A GPU needs more to be kept busy.
        most, operations = (QUERY_BLOCK, 2e9) if model.device.type == "cpu" else (4096, 2e12)
        queries = min(most, position, max(8, int(operations / self.operations(model, position))))
        tap = Tap(twins=model.twins())
        at = torch.arange(position - queries, position)

        def random(*shape: int) -> torch.Tensor:
            return torch.randn(1, *shape, device=model.device, dtype=model.dtype)

        def any_of(keys: int, kept: int) -> torch.Tensor | None:
            shape = 1, queries, kept
            return torch.randint(keys, shape, device=model.device) if 0 < kept < keys else None

        first = geometry.first_raw(at)
        raw = CachedSequence(
            (random(position - int(first[0]), cfg.n_kv_heads, cfg.d_head),), int(first[0])
        )
        q, closed = random(queries, cfg.n_heads, cfg.d_head), self.keys(position)[1]
        entries = CachedSequence((random(closed, cfg.n_kv_heads, cfg.d_head),))
        index_q = random(queries, cfg.index_heads, cfg.d_index)
        index_keys = CachedSequence((random(scored := self.scored(position), 1, cfg.d_index),))
        weights, sink = random(queries, cfg.index_heads), random(cfg.n_heads)[0]

        def layer() -> torch.Tensor:
            if 0 < geometry.topk < scored:
                select(index_q, index_keys, weights, 0 * at + scored, geometry.topk, tap=tap)
            tokens = any_of(position, self.most_raw(position))
            sources = [Source(raw, raw, first, at + 1, selection=tokens)]
            if closed:
                chosen = any_of(closed, geometry.topk)
                sources.append(Source(entries, entries, 0 * at, 0 * at + closed, selection=chosen))
            return tap.run(attend, q, sources, 1.0, tap, None, sink if self.has_sink else None)

        return best_seconds(layer) / queries


def token_seconds(model: HookedModel, operations: float) -> float:
    """For a token's matrix products, and for the norms, rotations and mixing between them."""
    cfg, side = model.cfg, 1024 if model.device.type == "cpu" else 8192
    x = torch.randn(side, side, device=model.device, dtype=model.dtype)
    large = torch.ones(max(1 << 24, 2 * side**2), device=x.device)
    widths = 2 * cfg.n_streams * cfg.d_model + cfg.n_heads * cfg.d_head
    written = cfg.n_layers * _WRITES[cfg.kernels] * widths
    products = operations / (2 * side**3) * best_seconds(lambda: torch.nn.functional.linear(x, x))
    return products + written / len(large) * best_seconds(lambda: 2 * large)
