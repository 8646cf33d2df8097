"""kvpress as a peer. Importing it patches transformers, so call this in a process of its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


def chunk_press(chunk: int, window: int, ratio: float, scorer: Any = None, **more: int) -> Any:
    from kvpress import ChunkKVPress, SnapKVPress

    return ChunkKVPress((scorer or SnapKVPress)(ratio, window, **more), chunk)


@contextmanager
def _with_cache_positions(network: Any) -> Iterator[None]:
    """kvpress reads a keyword that transformers no longer hands to attention."""

    def add(_: object, arguments: tuple, named: dict[str, Any]) -> tuple:
        return arguments, {**named, "cache_position": named["position_ids"][0]}

    with ExitStack() as stack:
        for block in network.model.layers:
            stack.enter_context(block.self_attn.register_forward_pre_hook(add, with_kwargs=True))
        yield


@torch.no_grad()
def logits_after_cut(network: Any, press: Any, tokens: Tensor, cut: int) -> Tensor:
    """[pos, vocab] for one prompt's tokens from ``cut`` on, as kvpress's pipeline feeds them."""
    cache = DynamicCache()
    with _with_cache_positions(network), press(network):
        network.model(tokens[None, :cut], past_key_values=cache)
    positions = torch.arange(cut, len(tokens))[None]
    return network(tokens[None, cut:], position_ids=positions, past_key_values=cache).logits[0]
