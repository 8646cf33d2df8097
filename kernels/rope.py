"""Rotary position embedding."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def rotate(
    x: Float[Tensor, "batch pos head dim"], positions: Int[Tensor, " pos"], dims: int, theta: float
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


def rotate_pairs(
    x: Float[Tensor, "batch pos head dim"],
    cos: Float[Tensor, "pos pair"],
    sin: Float[Tensor, "pos pair"],
) -> Float[Tensor, "batch pos head dim"]:
    """Rotate the last channels in adjacent pairs, as DeepSeek does."""
    dims = 2 * cos.shape[-1]
    still, moving = x.split([x.shape[-1] - dims, dims], dim=-1)
    turned = torch.complex(moving[..., 0::2].to(cos), moving[..., 1::2].to(cos))
    turned = turned * torch.complex(cos, sin)[:, None]
    return torch.cat([still, torch.view_as_real(turned).flatten(-2).to(x.dtype)], dim=-1)
