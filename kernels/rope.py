"""Rotary position embedding."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def rotate(
    x: Float[Tensor, "batch pos head dim"],
    positions: Int[Tensor, " pos"],
    dims: int,
    theta: float,
) -> Float[Tensor, "batch pos head dim"]:
    """Rotate the last ``dims`` channels, pairing the two halves of that slice."""
    if dims == 0:
        return x
    precise = torch.promote_types(x.dtype, torch.float32)
    frequencies = theta ** -(torch.arange(0, dims, 2, device=x.device, dtype=precise) / dims)
    angles = (positions.to(x.device, precise)[:, None] * frequencies)[:, None]
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    still, first, second = x.split([x.shape[-1] - dims, dims // 2, dims // 2], dim=-1)
    return torch.cat([still, first * cos - second * sin, second * cos + first * sin], dim=-1)
