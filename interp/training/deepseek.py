"""A small DeepSeek model in training, with the auxiliary loss that teaches its indexer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from interp.kernels.past import Past
from interp.kernels.tap import Handler, Tap
from interp.models.deepseek.build import DeepSeekNetwork, build_network, save_network
from interp.models.deepseek.config import DeepSeekConfig
from interp.models.deepseek.forward import run
from interp.models.deepseek.layers import layer_specs
from interp.models.lab.config import Initialisation
from interp.models.lab.initialise import liken
from interp.training.recipe import Stage

_TARGET_SITES = ("hook_rot_q", "hook_entry_k", "hook_attn_scores", "hook_sink_scores")
_SCORES = "indexer.hook_index_scores"


class DeepSeekTrainee:
    def __init__(self, config: DeepSeekConfig, scales: Initialisation) -> None:
        self.network = build_network(config)
        _initialise(self.network, scales)

    def loss(self, tokens: Tensor, answers: Tensor, stage: Stage) -> Tensor:
        logits, auxiliary = self.predict(tokens, answers.shape[1], stage)
        return cross_entropy(logits.flatten(0, 1), answers.flatten()) + auxiliary

    def predict(self, tokens: Tensor, queries: int, stage: Stage) -> tuple[Tensor, Tensor | float]:
        """Logits at the last ``queries`` positions, and the indexers' loss."""
        specs = layer_specs(self.network)
        if stage.dense:
            specs = tuple(
                replace(spec, geometry=replace(spec.geometry, topk=tokens.shape[1]))
                for spec in specs
            )
        indexed = [layer for layer, spec in enumerate(specs) if spec.indexer is not None]
        seen: dict[str, Tensor] = {}
        sites = [
            f"blocks.{layer}.attn.{name}" for layer in indexed for name in (*_TARGET_SITES, _SCORES)
        ]
        handlers: dict[str, Handler] = {site: partial(seen.setdefault, site) for site in sites}
        final = run(self.network, specs, tokens, Past(remember=False), Tap(handlers))
        last = slice(-queries, None)
        losses = [
            _indexer_loss(seen, layer, specs[layer].geometry.entries_from, last)
            for layer in indexed
        ]
        return self.network.lm_head(final[:, last]), sum(losses)

    def save(self, folder: Path) -> None:
        save_network(self.network, folder)


def _indexer_loss(
    seen: Mapping[str, Tensor], layer: int, source: int | None, queries: slice
) -> Tensor:
    """KL from the attention that entries would get if none were dropped, to the indexer's."""
    at = f"blocks.{layer}.attn."
    scores = seen[at + _SCORES][:, queries]
    visible = scores.isfinite()
    with torch.no_grad():
        q = seen[at + "hook_rot_q"][:, queries]
        keys = seen[f"blocks.{layer if source is None else source}.attn.hook_entry_k"][:, :, 0]
        dense = torch.einsum("bphd,bed->bhpe", q, keys) * q.shape[-1] ** -0.5
        others = [
            seen[at + name][:, :, queries] for name in ("hook_attn_scores", "hook_sink_scores")
        ]
        weights = torch.cat([dense.where(visible[:, None], -torch.inf), *others], -1).softmax(-1)
        target = weights[..., : keys.shape[1]].sum(dim=1)
        target = target / target.sum(dim=-1, keepdim=True).clamp(min=1e-9)
    guess = scores.where(visible, -1e4).log_softmax(dim=-1)
    return (torch.xlogy(target, target) - target * guess).sum(dim=-1).mean()


@torch.no_grad()
def _initialise(network: DeepSeekNetwork, scales: Initialisation) -> None:
    """Gates start blind to content, and each stream starts by carrying over to itself."""
    streams = network.config.hc_mult
    for name, weight in network.named_parameters():
        if name.endswith("embed_tokens.weight"):
            weight.normal_().add_(scales.common_embedding * torch.randn(weight.shape[1]))
        elif "gate_proj" in name and ".mlp." not in name:
            weight.zero_()
        elif "_proj" in name or name.endswith(("fn", "gate.weight", "lm_head.weight")):
            writes = "o_b_proj" in name or "down_proj" in name
            weight.normal_(std=weight.shape[-1] ** -0.5 * (scales.output_scale if writes else 1))
        elif name.endswith("position_bias") and scales.gate_noise:
            weight.normal_(std=scales.gate_noise)
        elif name.endswith("scale"):
            weight.fill_(0.1)
        elif name.endswith("hc.base"):
            weight[2 * streams :] = 4 * torch.eye(streams).flatten()
    network.model.norm.weight.fill_(scales.final_gain)
    if scales.query_entry_similarity:
        for layer in network.model.layers:
            _liken_entries(layer.self_attn, scales.query_entry_similarity)
    for name, table in network.named_buffers():
        if name.endswith("tid2eid"):
            order = torch.rand(len(table), network.config.n_routed_experts).argsort(dim=1)
            table.copy_(order[:, : table.shape[1]])


def _liken_entries(attention: Any, similarity: float) -> None:
    """Start each token's part of an entry like the first head's query for that token."""
    if (compressor := getattr(attention, "compressor", None)) is None:
        return
    width, entries = len(attention.kv_proj.weight), compressor.kv_proj.weight
    query = attention.q_b_proj.weight[:width] @ nn.init.eye_(attention.q_a_proj.weight)
    liken(entries, query.repeat(len(entries) // width, 1), similarity)
