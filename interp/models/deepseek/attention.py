"""One DeepSeek attention layer: local tokens, selected entries and a sink, in one softmax."""

from typing import Any

from accelerate.utils import align_module_device
from jaxtyping import Float
from torch import Tensor
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4UnweightedRMSNorm

from interp.kernels.attention import Source, attend
from interp.kernels.cache import entry_source, raw_source
from interp.kernels.indexer import select
from interp.kernels.norm import unit_rms
from interp.kernels.tap import Tap
from interp.models.calling import is_hooked
from interp.models.deepseek.compressor import compress
from interp.models.deepseek.layers import LayerSpec
from interp.models.deepseek.linear import project
from interp.models.deepseek.step import Step

Hidden = Float[Tensor, "batch pos model"]


def attention(layer: LayerSpec, h: Hidden, step: Step, tap: Tap) -> Hidden:
    module, geometry, positions = layer.block.self_attn, layer.geometry, step.positions

    def rotate(x: Tensor, positions: Tensor) -> Tensor:
        return step.rotate(x, positions, geometry.compressed)

    low_rank = module.q_a_norm(project(module.q_a_proj, h, step.fp8_block))
    q = tap(
        "hook_q",
        project(module.q_b_proj, low_rank, step.fp8_block).unflatten(-1, (module.num_heads, -1)),
    )
    q = tap("hook_rot_q", rotate(_normalised(module.q_b_norm, q, tap), positions))
    k = module.kv_norm(tap("hook_k", project(module.kv_proj, h, step.fp8_block)[:, :, None]))
    k = tap("hook_rot_k", rotate(k, positions))
    sources = [raw_source(step.past, (module, "raw"), k, tap("hook_v", k), geometry)]
    if geometry.compressed:
        sources.append(_entries(layer, h, low_rank, step, tap))

    with align_module_device(module):
        sink = module.sinks.to(h.device)
    z = tap.run(attend, q, sources, module.scaling, tap, None, sink)
    z = tap("hook_z", rotate(z, -positions))
    groups = z.reshape(*z.shape[:2], module.config.o_groups, -1)
    return project(module.o_b_proj, module.o_a_proj(groups).flatten(2), step.fp8_block)


def _normalised(norm: Any, q: Tensor, tap: Tap) -> Tensor:
    """V4.1 has no such norm."""
    if isinstance(norm, DeepseekV4UnweightedRMSNorm) and not is_hooked(norm):
        return tap.run(unit_rms, q, norm.eps)
    return norm(q)


def _entries(layer: LayerSpec, h: Hidden, low_rank: Tensor, step: Step, tap: Tap) -> Source:
    if layer.compressor is not None:
        latent, starts = compress(
            layer.compressor, layer.geometry, h, step.past, tap.at("compress_k")
        )
        k = tap("hook_entry_k", step.rotate(latent, starts))
        step.entries = step.past.extend_pair(
            (layer.compressor, "entries"), k, tap("hook_entry_v", k)
        )
        step.selection = None
        if layer.indexer is not None:
            _write_index_keys(layer, h, latent, starts, step, tap.at("indexer"))
    if layer.indexer is not None:
        closed = layer.geometry.entries_after(step.positions + 1)
        _select(layer, h, low_rank, closed, step, tap.at("indexer"))

    assert step.entries is not None
    keys = step.inherit_track(step.entries[0], h)
    values = keys if step.entries[1] is step.entries[0] else step.inherit_track(step.entries[1], h)
    selection = None if step.selection is None else step.inherit(step.selection, h)
    return entry_source(keys, values, step.positions, layer.geometry, selection)


# Top-k passes no gradient. The indexer's inputs are detached, so that a loss on its scores trains
# the indexer and nothing else.


def _write_index_keys(
    layer: LayerSpec, h: Hidden, latent: Tensor, starts: Tensor, step: Step, tap: Tap
) -> None:
    indexer = layer.indexer
    if layer.index_keys_from_entries:
        keys = indexer.k_norm(indexer.k_proj(latent.detach()))
    else:
        keys, _ = compress(indexer, layer.geometry, h.detach(), step.past, tap.at("compress"))
    keys = tap("hook_index_k", step.rotate(keys, starts))
    step.index_keys = step.past.extend((indexer, "keys"), keys)


def _select(
    layer: LayerSpec, h: Hidden, low_rank: Tensor, closed: Tensor, step: Step, tap: Tap
) -> None:
    assert step.index_keys is not None
    topk = layer.geometry.topk
    keeps_all = not topk or (step.index_keys.stop <= topk and layer.candidates is None)
    used = layer.indexer.scorer.weights_proj, layer.indexer.q_b_proj
    is_watched = tap.watches_any() or any(map(is_hooked, used))
    if keeps_all and not layer.picks_candidates and not is_watched:
        step.selection = None  # Nothing would be dropped.
        return
    weights = layer.indexer.scorer.weights_proj(h.detach())
    q = project(layer.indexer.q_b_proj, low_rank.detach(), step.fp8_block)
    q = q.unflatten(-1, (weights.shape[-1], -1))
    q = tap("hook_index_q", step.rotate(q, step.positions))
    weights = tap("hook_index_weights", weights.float() * (q.shape[2] * q.shape[3]) ** -0.5)
    keys = step.inherit_track(step.index_keys, h)
    within = None if step.candidates is None else step.inherit(step.candidates, h)
    step.selection, step.candidates = select(
        q, keys, weights, closed, topk, layer.candidates, within, tap
    )
