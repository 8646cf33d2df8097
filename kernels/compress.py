"""Cutting a sequence into windows, and pooling each window into one entry."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.kernels.geometry import Geometry
from interp.kernels.past import CachedSequence
from interp.kernels.tap import NO_TAP, Tap


def windows(
    tokens: CachedSequence, entries: range, geometry: Geometry
) -> tuple[Float[Tensor, "batch entry slot ..."], Bool[Tensor, "entry slot"]]:
    """Gather the tokens of the given entries, and say which of the slots hold a token.

    Slots follow from absolute positions, so the track may begin in the middle of a window.
    """
    device = tokens.pieces[-1].device
    ends = geometry.block_start(torch.arange(entries.start, entries.stop, device=device) + 1)
    positions = ends[:, None] + torch.arange(-geometry.window, 0, device=device)
    index = (positions - tokens.start).clamp(min=0)
    gathered = tokens.whole().index_select(1, index.flatten())
    return gathered.unflatten(1, index.shape), positions >= 0


def pool(
    payload: Float[Tensor, "batch entry slot head dim"],
    logits: Float[Tensor, "batch entry slot head channel"],
    filled: Bool[Tensor, "entry slot *head"],
    tap: Tap = NO_TAP,
) -> Float[Tensor, "batch entry head dim"]:
    """Mix each window by a softmax over its slots: one for the head, or one for each channel."""
    precise = torch.promote_types(payload.dtype, torch.float32)
    logits = tap("hook_gate_logits", logits).to(precise)
    gate = logits.masked_fill(~torch.atleast_3d(filled)[..., None], -torch.inf).softmax(dim=2)
    mixed = tap("hook_gate", gate) * tap("hook_payload", payload)
    return tap("hook_pooled", mixed.sum(dim=2).to(payload.dtype))
