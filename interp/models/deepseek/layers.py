"""What each layer owns and what it borrows, settled once from the configuration."""

from dataclasses import dataclass
from typing import Any

from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Candidates
from interp.models.deepseek.build import DeepSeekNetwork, V41Network
from interp.models.deepseek.engram import Engram


@dataclass(frozen=True)
class LayerSpec:
    """One layer.

    Attributes:
        block: transformers' decoder layer, which holds the weights.
        compressor: ``None`` if the layer reads another's entries, or none.
        indexer: ``None`` if it reads all entries, or those that an earlier layer selected.
        candidates: Set on the indexer that picks candidate blocks, and on those after it.
        index_keys_from_entries: V4.1's indexer projects the entries; V4's has its own compressor.
        engram: ``None`` if the layer has none.
    """

    block: Any
    geometry: Geometry
    compressor: Any = None
    indexer: Any = None
    candidates: Candidates | None = None
    picks_candidates: bool = False
    index_keys_from_entries: bool = False
    engram: Engram | None = None


def layer_specs(network: DeepSeekNetwork) -> tuple[LayerSpec, ...]:
    build = _v41_layer if isinstance(network, V41Network) else _v4_layer
    return tuple(build(network, number) for number in range(len(network.model.layers)))


def _v4_layer(network: Any, number: int) -> LayerSpec:
    block, config = network.model.layers[number], network.config
    compressor = block.self_attn.compressor
    if compressor is None:
        return LayerSpec(block, Geometry(local=config.sliding_window))
    indexer, rate = getattr(compressor, "indexer", None), compressor.compress_rate
    window, topk = (rate, 0) if indexer is None else (2 * rate, config.index_topk)
    geometry = Geometry(window, rate, local=config.sliding_window, cycle=rate, topk=topk)
    return LayerSpec(block, geometry, compressor, indexer)


def _v41_layer(network: Any, number: int) -> LayerSpec:
    block, spec = network.model.layers[number], network.spec
    ratio, local = spec.compress_ratios[number], spec.sliding_window
    if ratio == 0:
        return LayerSpec(block, Geometry(local=local), engram=network.engrams.get(number))
    source = max(layer for layer in spec.kv_source_layer_ids if layer <= number)
    picker = spec.candidate_source_layer_id
    candidates = Candidates(spec.candidate_block_size, spec.candidate_topk_blocks)
    entries_from = None if source == number else source
    return LayerSpec(
        block,
        Geometry(ratio, ratio, local=local, entries_from=entries_from, topk=spec.index_topk),
        block.self_attn.compressor,
        getattr(block.self_attn, "indexer", None),
        candidates if 0 <= picker <= number else None,
        picks_candidates=picker == number,
        index_keys_from_entries=True,
        engram=network.engrams.get(number),
    )
