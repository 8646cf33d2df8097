"""DeepSeek's matrix products: one in FP32, and FP8 activations times FP8 or FP4 weights.

The last two sum in FP32 and return BF16. Given a ``dtype``, the operands and the result have that
type instead; BF16 holds the operands exactly if the scales are powers of two, as the releases' are.
"""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.nn.functional import linear

from interp.errors import InterpError
from interp.kernels.quantise import scale_values
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.widen import widen


def precise_linear(
    x: Float[Tensor, "... k"], weight: Float[Tensor, "n k"]
) -> Float[Tensor, "... n"]:
    """x Wᵀ in at least FP32, whatever their types."""
    precise = torch.promote_types(x.dtype, torch.float32)
    return linear(x.to(precise), weight.to(precise))


def fp8_gemm(
    a: Float[Tensor, "... k"],
    a_scale: Float[Tensor, "... k/block"],
    b: Float[Tensor, "n k"],
    b_scale: Float[Tensor, "n/block k/block"],
    tap: Tap = NO_TAP,
    dtype: torch.dtype | None = None,
) -> Float[Tensor, "... n"]:
    """A Bᵀ, for E4M3 weights with one scale for each square tile (V4: 128, V4.1: 32)."""
    tile = b.shape[1] // b_scale.shape[1]
    weights = tap.run(widen, b, b_scale, dtype or torch.float32, tile)
    return _product(a, a_scale, weights, tap, dtype)


def fp4_gemm(
    a: Float[Tensor, "... k"],
    a_scale: Float[Tensor, "... k/128"],
    b: UInt8[Tensor, "n k/2"],
    b_scale: Float[Tensor, "n k/32"],
    tap: Tap = NO_TAP,
    dtype: torch.dtype | None = None,
) -> Float[Tensor, "... n"]:
    """A Bᵀ, for packed E2M1 weights with a scale for each block of a row."""
    return _product(a, a_scale, tap.run(widen, b, b_scale, dtype or torch.float32), tap, dtype)


def _product(
    a: Tensor, a_scale: Tensor, weights: Tensor, tap: Tap, dtype: torch.dtype | None
) -> Tensor:
    if a.shape[:-1] != a_scale.shape[:-1] or a.shape[-1] % a_scale.shape[-1]:
        raise InterpError(f"scales {list(a_scale.shape)} do not fit values {list(a.shape)}")
    blocks = a.float().unflatten(-1, (a_scale.shape[-1], -1)) * scale_values(a_scale)[..., None]
    activations = blocks.flatten(-2).to(weights.dtype)
    total = tap("hook_activations", activations) @ tap("hook_weights", weights).T
    return tap("hook_sum", total).to(dtype or torch.bfloat16)
