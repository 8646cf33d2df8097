"""DeepSeek-V4 from transformers, and our V4.1."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.adapters.borrowed import (
    identity_of,
    read_out,
    read_out_together,
    vocabulary_weight,
)
from interp.hooks.adapters.deepseek_weights import attention_weight, compressor_weight
from interp.hooks.edits.interventions import Quantise
from interp.hooks.info import ModelInfo
from interp.hooks.model.fusing import Fusable, sizes_of
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import FINAL_SITES, RESULT, Axes, in_block, layer_of
from interp.hooks.model.watching import every_module, hooks_must_fire
from interp.kernels.attention import ENTRY_SITES, RAW_SITES, SINK_SITES, attend
from interp.kernels.experts import add_rows, swiglu
from interp.kernels.gemm import precise_linear
from interp.kernels.geometry import Geometry
from interp.kernels.hadamard import hadamard
from interp.kernels.indexer import index_scores
from interp.kernels.norm import parts_normalised, unit_rms
from interp.kernels.past import Past, Piece
from interp.kernels.quantise import qdq4, qdq8
from interp.kernels.rope import rotate_pairs
from interp.kernels.streams import collapse, expand, hc_split_sinkhorn, mixing_logits
from interp.kernels.tap import Handler, Tap
from interp.kernels.widen import widen
from interp.models.deepseek import engram
from interp.models.deepseek.build import DeepSeekNetwork, V41Network
from interp.models.deepseek.fetching import fetch_seconds
from interp.models.deepseek.forward import run_by_layer
from interp.models.deepseek.layers import LayerSpec, layer_specs
from interp.models.deepseek.step import rotated
from interp.models.deepseek.storage import Storage
from interp.models.deepseek.v41 import digest_of
from interp.tasks.tokenizer import Tokenizer

_MIXER_SITES = ("hook_pre_mix", "hook_post_mix", "hook_comb")
_STREAMS = ("batch", "pos", "stream", "model")
_FUSABLE = (
    *(attend, index_scores, rotate_pairs, unit_rms, precise_linear),
    *(mixing_logits, hc_split_sinkhorn, collapse, expand, swiglu, add_rows),
)


class HookedDeepSeek(HookedModel):
    network: DeepSeekNetwork
    defers_hook_points = True
    follows_geometry = takes_extra_grids = True

    def __init__(
        self,
        network: DeepSeekNetwork,
        tokenizer: Tokenizer | None,
        name: str,
        suite: Mapping[str, Any],
    ) -> None:
        config, layers = network.config, layer_specs(network)
        spec = network.spec if isinstance(network, V41Network) else None
        storage: Storage | None = getattr(network, "storage", None)
        settings = identity_of(network) if spec is None else spec.model_dump(mode="json")
        engrams = [layer.engram for layer in layers if layer.engram is not None]
        if engrams and hasattr(engrams[0], "classes"):
            settings["token_classes"] = digest_of(engrams[0].classes)
        if network.lm_head.weight.dtype.itemsize < 4:
            settings["in_fp32"] = ["compressors", "routing"]
        cfg = ModelInfo(
            name=name,
            n_layers=len(layers),
            n_heads=config.num_attention_heads,
            n_kv_heads=1,
            d_model=config.hidden_size,
            d_head=config.head_dim,
            d_vocab=config.vocab_size,
            n_ctx=config.max_position_embeddings,
            unit="query",
            cache_by_layer=tuple(
                layer.geometry.kept_per_token
                * (config.head_dim + (config.index_head_dim if layer.indexer else 0))
                for layer in layers
            ),
            index_heads=config.index_n_heads,
            d_index=config.index_head_dim,
            n_streams=config.hc_mult,
            suite=suite,
            settings=settings,
            weights="widened" if storage is None else storage.mode,
        )
        sites = ["hook_embed"]
        for number, layer in enumerate(layers):
            sites += in_block(number, _block_sites(layer))
        if spec is None:
            sites.append("final_hc.hook_pre_mix")
        axes = {site: _own_axes(site) for site in [*sites, *FINAL_SITES]}
        super().__init__(network, cfg, [layer.geometry for layer in layers], axes, tokenizer)
        self._layers, self.storage = layers, storage

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        (final,) = self._run([Piece(tokens, past, tap, keep)])
        return read_out(self.network.lm_head, final)

    def compute_pieces(self, pieces: Iterable[Piece]) -> Iterator[Tensor]:
        """Layer by layer if each pass widens the weights."""
        groups = [list(pieces)] if self.cfg.layerwise else ([piece] for piece in pieces)
        for group in groups:
            finals = [final for final in self._run(group) if final.shape[1]]
            yield from read_out_together(self.network.lm_head, finals)

    def _run(self, pieces: list[Piece]) -> list[Tensor]:
        fp8_block = 0
        if any(isinstance(each, Quantise) and each.linears for each in self.interventions):
            fp8_block = 32 if isinstance(self.network, V41Network) else 128
        progress = self.cfg.layerwise and all(piece.progress for piece in pieces)
        layers = [replace(x, geometry=g) for x, g in zip(self._layers, self.geometry, strict=True)]
        # The head comes later. A pass that skips layers follows one that did not.
        modules = every_module(self.network, but=self.network.lm_head)
        with hooks_must_fire([] if any(x.tap.first_layer for x in pieces) else modules):
            return run_by_layer(self.network, layers, pieces, fp8_block, progress)

    def fusable(self) -> Fusable:
        kernels = (*_FUSABLE, widen) if self.cfg.layerwise else _FUSABLE
        pairs = len(self.network.model.rotary_emb.main_inv_freq)
        return kernels, sizes_of(self.cfg, self.dtype, entries=True, rotary_pairs=pairs)

    def weight(self, scope: str, name: str) -> Tensor | None:
        if not scope:
            return vocabulary_weight(self.network.model.embed_tokens, self.network.lm_head, name)
        if ".attn" not in scope:
            return None
        layer, inner = self._layers[layer_of(scope)], scope.partition(".attn")[2]
        if not inner:
            return attention_weight(layer, name, self.dtype)
        module = {".compress_k": layer.compressor, ".indexer.compress": layer.indexer}.get(inner)
        return None if module is None else compressor_weight(layer, module, name, self.dtype)

    def final_norm(self) -> Handler:
        return self.network.model.norm.forward

    def entry_parts(self, layer: int, gate: Tensor, payload: Tensor, entries: range) -> Tensor:
        parts = parts_normalised(self._layers[layer].compressor.kv_norm, gate * payload)
        starts = self.geometry[layer].rotated_at(torch.arange(entries.start, entries.stop))
        return rotated(self.network.model.rotary_emb, parts.flatten(2, 3), starts, True).view_as(
            parts
        )

    def parameter_shapes(self) -> Mapping[str, torch.Size]:
        return super().parameter_shapes() if self.storage is None else self.storage.shapes

    def weight_bytes(self) -> int:
        if self.storage is None or not self.cfg.layerwise:
            return super().weight_bytes()
        return self.storage.held_bytes

    def fetch_seconds(self) -> float:
        if self.storage is None or not self.cfg.layerwise:
            return 0
        return fetch_seconds(self.storage, self.device, self.dtype, Tap(twins=self.twins()))

    def weights_digest(self) -> str:
        in_memory = super().weights_digest()
        on_disk = self.cfg.layerwise or any(layer.engram for layer in self._layers)
        if self.storage is None or not on_disk:
            return in_memory
        return hashlib.sha256(f"{in_memory}{self.storage.files}".encode()).hexdigest()

    def quantisers(self, like: str) -> dict[str, Handler]:
        """A small model uses the largest blocks that divide its widths."""
        config = self.network.config
        index: Handler = partial(qdq4, block=math.gcd(32, config.index_head_dim))
        local: Handler
        entry: Handler
        if isinstance(self.network, V41Network):
            if like == "vllm":
                raise InterpError(
                    "like='vllm' is for V4 alone: how vLLM rounds V4.1 depends on the GPU"
                )
            local = partial(qdq8, block=math.gcd(32, config.head_dim))
            entry = partial(qdq4, block=math.gcd(16, config.head_dim), power_of_two=False)
        else:
            local = entry = partial(_fp8_before_rope, config.head_dim - config.qk_rope_head_dim)
            whole = partial(qdq8, block=config.index_head_dim)
            index = whole if like == "vllm" else partial(_after_hadamard, index)
        by_name: dict[str, Handler] = {
            "hook_rot_k": local,
            "hook_entry_k": entry,
            "hook_index_k": index,
            "hook_index_q": index,
        }
        found = {site: by_name.get(site.rpartition(".")[2]) for site in self.site_axes}
        return {site: quantiser for site, quantiser in found.items() if quantiser is not None}


def _fp8_before_rope(dims: int, x: Tensor) -> Tensor:
    if dims == 0:
        return x
    return torch.cat([qdq8(x[..., :dims], math.gcd(64, dims)), x[..., dims:]], dim=-1)


def _after_hadamard(quantise: Handler, x: Tensor) -> Tensor:
    return quantise(hadamard(x))


def _own_axes(site: str) -> Axes | None:
    if ".engram." in site:
        return engram.SITES[site.rpartition(".")[2]]
    return _STREAMS if "hook_resid" in site else None


def _block_sites(layer: LayerSpec) -> Iterator[str]:
    yield "hook_resid_pre"
    if layer.engram is not None:
        yield from (f"engram.{name}" for name in engram.SITES)
    yield from (f"attn_hc.{name}" for name in _MIXER_SITES)
    yield "ln1.hook_normalized"
    yield from (f"attn.{name}" for name in _attention_sites(layer))
    yield from ("hook_attn_out", "hook_resid_mid")
    yield from (f"mlp_hc.{name}" for name in _MIXER_SITES)
    yield from ("ln2.hook_normalized", "hook_mlp_out", "hook_resid_post")


def _attention_sites(layer: LayerSpec) -> Iterator[str]:
    yield from ("hook_q", "hook_rot_q", "hook_k", "hook_rot_k", "hook_v")
    if layer.compressor is not None:
        yield from _compressor_sites("compress_k", layer.compressor, layer.geometry)
        yield from ("hook_entry_k", "hook_entry_v")
        if layer.indexer is not None:
            if not layer.index_keys_from_entries:
                yield from _compressor_sites("indexer.compress", layer.indexer, layer.geometry)
            yield "indexer.hook_index_k"
    if layer.indexer is not None:
        yield from (f"indexer.hook_index_{name}" for name in ("q", "weights", "scores"))
        if layer.picks_candidates:
            yield "indexer.hook_candidates"
        yield "indexer.hook_selection"
    reads = [RAW_SITES, ENTRY_SITES] if layer.geometry.compressed else [RAW_SITES]
    yield from (sites[0] for sites in reads)
    yield from SINK_SITES
    yield from (sites[stage] for stage in (1, 2) for sites in reads)
    yield from ("hook_z", RESULT)


def _compressor_sites(scope: str, module: Any, geometry: Geometry) -> Iterator[str]:
    names = ["payload", "pooled"]
    if hasattr(module, "gate_proj"):
        bias = ["gate_bias"] if hasattr(module, "position_bias") else []
        names = ["gate_content", *bias, "gate_logits", "gate", *names]
    if geometry.window > geometry.stride:
        names.insert(0, "halves")
    return (f"{scope}.hook_{name}" for name in names)
