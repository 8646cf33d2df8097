"""Random starting weights. By default gates start uniform, so any slot preference is learned."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from interp.models.lab.attention import Attention
from interp.models.lab.compressor import Compressor
from interp.models.lab.config import Initialisation, LabConfig
from interp.models.lab.network import LabNetwork


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for a block, and give the caller's back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@torch.no_grad()
def random_network(
    config: LabConfig, scales: Initialisation, active: Sequence[int] | None = None
) -> LabNetwork:
    """Layers that are not ``active`` start out changing nothing, so that they can join later."""
    network = LabNetwork(config)
    ours = [(name, x) for name, x in network.named_parameters() if ".pooling." not in name]
    for name, weight in ours:
        if name.endswith("payload_map"):
            weight.normal_(std=config.d_model**-0.5)
        elif name.endswith("gate_bias") and scales.gate_noise:
            weight.normal_(std=scales.gate_noise)
        elif name.endswith("proj.weight"):
            weight.normal_(std=weight.shape[1] ** -0.5)
    # A direction that all tokens share lets rotary heads attend by position from the start.
    network.embed_tokens.weight.add_(scales.common_embedding * torch.randn(config.d_model))
    network.norm.weight.fill_(scales.final_gain)

    for name, weight in ours:
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            is_active = not active or int(name.split(".")[1]) in active
            weight.mul_(scales.output_scale if is_active else 0)
    # Keys that resemble their queries shorten the plateau before matching is learned.
    for attention in (module for module in network.modules() if isinstance(module, Attention)):
        queries = attention.q_proj.weight.view(config.n_kv_heads, -1, config.d_head, config.d_model)
        liken(attention.k_proj.weight, queries[:, 0].flatten(0, 1), scales.query_key_similarity)
        if isinstance(attention.compress_k, Compressor) and scales.query_entry_similarity:
            payload_map = attention.compress_k.payload_map
            liken(payload_map, queries[:, 0].permute(2, 0, 1), scales.query_entry_similarity)
    return network


def liken(weight: Tensor, to: Tensor, similarity: float) -> None:
    """Give random weights this correlation with others of their scale, in place."""
    weight.mul_((1 - similarity**2) ** 0.5).add_(to, alpha=similarity)
