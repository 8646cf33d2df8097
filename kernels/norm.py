"""Norms, and a norm layer's scale: it can be read, written or held fixed."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.kernels.tap import Tap


def unit_rms(x: Float[Tensor, "... dim"], eps: float) -> Float[Tensor, "... dim"]:
    """An RMS norm with no gain, as V4 has on each head's query."""
    return x * torch.rsqrt(x.float().square().mean(dim=-1, keepdim=True) + eps).to(x.dtype)


@torch.no_grad()
def centres(norm: Callable[[Tensor], Tensor], like: Float[Tensor, " model"]) -> bool:
    """Whether it subtracts the mean. Architectures have classes of their own, so it is tried."""
    return bool(norm(torch.ones_like(like)).allclose(norm(torch.zeros_like(like)), atol=1e-3))


@torch.no_grad()
def gain_of(norm: Callable[[Tensor], Tensor], like: Float[Tensor, " model"]) -> Tensor:
    """By an input with a mean of zero, large enough for the norm's epsilon not to count."""
    signs = (1 - 2 * (torch.arange(len(like), device=like.device) % 2)).to(like.dtype)
    return (norm(128 * signs) - norm(0 * signs)) * signs


def parts_normalised(norm: Any, parts: Float[Tensor, "batch entry slot head dim"]) -> Tensor:
    """An RMS norm of the sum over slots, as a sum over slots."""
    scale = (parts.sum(dim=2, keepdim=True).square().mean(dim=-1, keepdim=True) + _eps(norm)).sqrt()
    return parts / scale * gain_of(norm.forward, parts.new_zeros(parts.shape[-1]))


def _eps(norm: Any) -> float:
    return getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 0.0)


def rescaled(
    norm: Any, x: Float[Tensor, "batch pos model"], normalised: Tensor, tap: Tap
) -> Float[Tensor, "batch pos model"]:
    """``normalised``, which is ``norm(x)``, as if it had been divided by the tapped scale.

    With the scale detached, the result is linear in ``x``, which direct attribution needs.
    """
    if not tap.watches("hook_scale"):
        return normalised
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    x = x - x.mean(dim=-1, keepdim=True) if centres(norm.forward, normalised[0, 0]) else x
    scale = (x.square().mean(dim=-1, keepdim=True) + _eps(norm)).sqrt()
    bias = 0 if getattr(norm, "bias", None) is None else norm.bias
    return (normalised - bias) * (scale / tap("hook_scale", scale)).to(normalised.dtype) + bias
