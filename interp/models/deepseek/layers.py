"""What each layer owns and what it borrows, settled once from the configuration."""

from dataclasses import dataclass
from typing import Any

from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Candidates
from interp.models.deepseek.build import DeepSeekNetwork, V41Network


@dataclass(frozen=True)
class LayerPlan:
    """One layer.

    Attributes:
        block: transformers' decoder layer, which holds the weights.
        compressor: ``None`` if the layer reads another's entries, or none.
        indexer: ``None`` if it reads all entries, or those that an earlier layer selected.
        candidates: Set on the indexer that picks candidate blocks, and on those after it.
    """

    block: Any
    geometry: Geometry
    compressor: Any = None
    indexer: Any = None
    topk: int = 0
    candidates: Candidates | None = None
    picks_candidates: bool = False


def plan_layers(network: DeepSeekNetwork) -> tuple[LayerPlan, ...]:
    plan = _v41_layer if isinstance(network, V41Network) else _v4_layer
    return tuple(plan(network, number) for number in range(len(network.model.layers)))


def _v4_layer(network: Any, number: int) -> LayerPlan:
    block, config = network.model.layers[number], network.config
    compressor = block.self_attn.compressor
    if compressor is None:
        return LayerPlan(block, Geometry(local=config.sliding_window))
    indexer, rate = getattr(compressor, "indexer", None), compressor.compress_rate
    window = rate if indexer is None else 2 * rate
    geometry = Geometry(window, rate, local=config.sliding_window, cycle=rate)
    return LayerPlan(block, geometry, compressor, indexer, config.index_topk)


def _v41_layer(network: Any, number: int) -> LayerPlan:
    block, spec = network.model.layers[number], network.spec
    ratio, local = spec.compress_ratios[number], spec.sliding_window
    if ratio == 0:
        return LayerPlan(block, Geometry(local=local))
    source = max(layer for layer in spec.kv_source_layer_ids if layer <= number)
    picker = spec.candidate_source_layer_id
    candidates = Candidates(spec.candidate_block_size, spec.candidate_topk_blocks)
    return LayerPlan(
        block,
        Geometry(ratio, ratio, local=local, entries_from=None if source == number else source),
        block.self_attn.compressor,
        getattr(block.self_attn, "indexer", None),
        spec.index_topk,
        candidates if 0 <= picker <= number else None,
        picks_candidates=picker == number,
    )
