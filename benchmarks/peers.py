"""A head sweep as one writes it in TransformerLens and in nnsight: a pass for each head."""

from collections.abc import Callable
from functools import partial
from typing import Any

import nnsight
import torch
from torch import Tensor, nn


def with_hooks(model: Any, tokens: Tensor, heads: list[tuple[int, int]], **options: Any) -> Tensor:
    """Final logits [head, batch, vocab] from anything with ``run_with_hooks``."""

    def zero(head: int, z: Tensor, hook: object) -> Tensor:
        z[:, -1, head] = 0
        return z

    hooks = [[(f"blocks.{layer}.attn.hook_z", partial(zero, head))] for layer, head in heads]
    return torch.stack([model.run_with_hooks(tokens, fwd_hooks=h, **options)[:, -1] for h in hooks])


def with_nnsight(
    network: nn.Module, tokens: Tensor, heads: list[tuple[int, int]], width: int, projection: str
) -> Tensor:
    """The same, by editing the input of each layer's ``projection`` in a transformers model."""
    traced, results = nnsight.NNsight(network), []
    for layer, head in heads:
        module = traced.model.layers[layer].self_attn
        with traced.trace(tokens, logits_to_keep=1, use_cache=False):
            z = getattr(module, projection).input
            z.view(*tokens.shape, -1)[:, -1, head * width : (head + 1) * width] = 0
            logits = traced.output.logits[:, -1].save()
        results.append(logits)
    return torch.stack(results)


def with_module_hooks(
    run: Callable[[], Tensor], network: nn.Module, heads: list[tuple[int, int]], width: int
) -> Tensor:
    """For V4, where TransformerLens has no site for a head's output: hook the projection."""

    def zero(head: int, module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        z = inputs[0].clone(memory_format=torch.contiguous_format)
        z.view(*z.shape[:2], -1, width)[:, -1, head] = 0
        return (z,)

    results = []
    for layer, head in heads:
        projection = network.model.layers[layer].self_attn.o_a_proj
        with projection.register_forward_pre_hook(partial(zero, head)):
            results.append(run()[:, -1])
    return torch.stack(results)
