"""One DeepSeek attention layer: local tokens, selected entries and a sink, in one softmax."""

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float
from torch import Tensor

from interp.kernels.attention import ENTRY_SITES, Source, attend
from interp.kernels.indexer import select
from interp.kernels.tap import Tap
from interp.models.deepseek.compressor import compress
from interp.models.deepseek.layers import LayerPlan
from interp.models.deepseek.linear import project
from interp.models.deepseek.step import Step

Hidden = Float[Tensor, "batch pos model"]


def attention(plan: LayerPlan, h: Hidden, step: Step, tap: Tap) -> Hidden:
    module, geometry, positions = plan.block.self_attn, plan.geometry, step.positions

    def rotate(x: Tensor, positions: Tensor) -> Tensor:
        return step.rotate(x, positions, geometry.compressed)

    low_rank = module.q_a_norm(project(module.q_a_proj, h, step.fp8_block))
    q = tap(
        "hook_q",
        project(module.q_b_proj, low_rank, step.fp8_block).unflatten(-1, (module.num_heads, -1)),
    )
    q = tap("hook_rot_q", rotate(module.q_b_norm(q), positions))
    k = module.kv_norm(tap("hook_k", project(module.kv_proj, h, step.fp8_block)[:, :, None]))
    k = tap("hook_rot_k", rotate(k, positions))
    keys, values = step.past.extend_pair((module, "raw"), k, tap("hook_v", k), geometry.local)
    sources = [Source(keys, values, geometry.first_raw(positions), positions + 1)]
    if geometry.compressed:
        sources.append(_entries(plan, h, low_rank, step, tap))

    with align_module_device(module):
        sink = module.sinks.to(h.device)
    z = tap("hook_z", rotate(attend(q, sources, module.scaling, tap, sink=sink), -positions))
    groups = z.reshape(*z.shape[:2], module.config.o_groups, -1)
    return project(module.o_b_proj, module.o_a_proj(groups).flatten(2), step.fp8_block)


def _entries(plan: LayerPlan, h: Hidden, low_rank: Tensor, step: Step, tap: Tap) -> Source:
    if plan.compressor is not None:
        latent, starts = compress(
            plan.compressor, plan.geometry, h, step.past, tap.at("compress_k")
        )
        k = tap("hook_entry_k", step.rotate(latent, starts))
        step.entries = step.past.extend_pair(
            (plan.compressor, "entries"), k, tap("hook_entry_v", k)
        )
        step.selection = None
        if plan.indexer is not None:
            _write_index_keys(plan, h, latent, starts, step, tap.at("indexer"))
    closed = plan.geometry.entries_after(step.positions + 1)
    if plan.indexer is not None:
        _select(plan, h, low_rank, closed, step, tap.at("indexer"))

    assert step.entries is not None
    keys = step.inherit_track(step.entries[0], h)
    values = keys if step.entries[1] is step.entries[0] else step.inherit_track(step.entries[1], h)
    selection = None if step.selection is None else step.inherit(step.selection, h)
    return Source(keys, values, torch.zeros_like(closed), closed, ENTRY_SITES, selection)


# Top-k passes no gradient. The indexer's inputs are detached, so that a loss on its scores trains
# the indexer and nothing else.


def _write_index_keys(
    plan: LayerPlan, h: Hidden, latent: Tensor, starts: Tensor, step: Step, tap: Tap
) -> None:
    indexer = plan.indexer
    if hasattr(indexer, "k_proj"):
        keys = indexer.k_norm(indexer.k_proj(latent.detach()))
    else:
        keys, _ = compress(indexer, plan.geometry, h.detach(), step.past, tap.at("compress"))
    keys = tap("hook_index_k", step.rotate(keys, starts))
    step.index_keys = step.past.extend((indexer, "keys"), keys)


def _select(
    plan: LayerPlan, h: Hidden, low_rank: Tensor, closed: Tensor, step: Step, tap: Tap
) -> None:
    assert step.index_keys is not None
    if step.index_keys.stop <= plan.topk and plan.candidates is None and not tap.watches_any():
        step.selection = None  # Nothing would be dropped.
        return
    weights = plan.indexer.scorer.weights_proj(h.detach())
    q = project(plan.indexer.q_b_proj, low_rank.detach(), step.fp8_block)
    q = q.unflatten(-1, (weights.shape[-1], -1))
    q = tap("hook_index_q", step.rotate(q, step.positions))
    weights = tap("hook_index_weights", weights.float() * (q.shape[2] * q.shape[3]) ** -0.5)
    keys = step.inherit_track(step.index_keys, h)
    within = None if step.candidates is None else step.inherit(step.candidates, h)
    step.selection, step.candidates = select(
        q, keys, weights, closed, plan.topk, plan.candidates, within, tap
    )
