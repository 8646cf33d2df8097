"""Batches of prompts of unequal length.

Padding before a prompt would move its phases, so every row is computed with its tokens first and
its padding last, where causality makes it harmless. Callers and hooks see the original columns.
"""

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.functional import cross_entropy

from interp.errors import InterpError
from interp.hooks.model.sites import Axes

# Marks padding in token ids, as torch's losses and transformers' labels do.
PAD = -100


class Padding:
    """Moves tensors between the caller's columns and the order in which they are computed."""

    def __init__(self, mask: Int[Tensor, "batch pos"], shape: torch.Size) -> None:
        if mask.shape != shape:
            raise InterpError(
                f"attention_mask is {list(mask.shape)}, but the tokens are {list(shape)}"
            )
        if not ((mask == 0) | (mask == 1)).all() or not mask.any(dim=1).all():
            raise InterpError("attention_mask must hold only 0 and 1, with a 1 in every row")
        self.real = mask.bool().cpu()
        self.lengths = self.real.sum(dim=1)
        self._column_of = (~self.real).byte().argsort(dim=1, stable=True)
        self._place_of = self._column_of.argsort(dim=1)

    def to_computed(self, tensor: Tensor, axes: Axes) -> Tensor:
        return _reorder(tensor, axes, self._column_of)

    def to_caller(self, tensor: Tensor, axes: Axes) -> Tensor:
        return _reorder(tensor, axes, self._place_of)


def next_token_loss(logits: Tensor, ids: Tensor, padding: Padding | None) -> Tensor:
    """The mean over real tokens. ``ids`` are as computed, and ``logits`` as the caller has them."""
    targets = ids[:, 1:]
    if padding is not None:
        logits = padding.to_computed(logits, ("batch", "pos"))
        targets = targets.where(padding.to_computed(padding.real, ("batch", "pos"))[:, 1:], PAD)
    if (targets == PAD).all():
        raise InterpError("a loss needs a prompt of at least two tokens")
    return cross_entropy(logits[:, :-1].flatten(0, 1), targets.flatten().to(logits.device))


def _reorder(tensor: Tensor, axes: Axes, order: Int[Tensor, "batch pos"]) -> Tensor:
    for dim, axis in enumerate(axes):
        if axis in ("pos", "key"):
            shape = [1] * tensor.ndim
            shape[0], shape[dim] = order.shape
            tensor = tensor.take_along_dim(order.to(tensor.device).view(shape), dim)
    return tensor
