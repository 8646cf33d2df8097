"""DeepSeek's two scaled matrix products: FP8 activations times FP8 or FP4 weights."""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from interp.errors import InterpError
from interp.kernels.quantise import scale_values, unpack_fp4
from interp.kernels.tap import NO_TAP, Tap


def fp8_gemm(
    a: Float[Tensor, "... k"],
    a_scale: Float[Tensor, "... k/block"],
    b: Float[Tensor, "n k"],
    b_scale: Float[Tensor, "n/block k/block"],
    tap: Tap = NO_TAP,
) -> Float[Tensor, "... n"]:
    """A Bᵀ in BF16, for E4M3 weights with one scale for each square tile (V4: 128, V4.1: 32)."""
    tile = b.shape[1] // b_scale.shape[1]
    if len(b_scale) != -(-len(b) // tile):
        raise InterpError(f"scales {list(b_scale.shape)} do not tile weights {list(b.shape)}")
    rows = scale_values(b_scale).repeat_interleave(tile, dim=0)[: len(b)]
    return _product(_scaled(a.float(), a_scale), _scaled(b.float(), rows), tap)


def fp4_gemm(
    a: Float[Tensor, "... k"],
    a_scale: Float[Tensor, "... k/128"],
    b: UInt8[Tensor, "n k/2"],
    b_scale: Float[Tensor, "n k/32"],
    tap: Tap = NO_TAP,
) -> Float[Tensor, "... n"]:
    """A Bᵀ in BF16, for packed E2M1 weights with a scale for each block of a row."""
    return _product(_scaled(a.float(), a_scale), _scaled(unpack_fp4(b), b_scale), tap)


def _scaled(values: Tensor, scale: Tensor) -> Tensor:
    if values.shape[:-1] != scale.shape[:-1] or values.shape[-1] % scale.shape[-1]:
        raise InterpError(f"scales {list(scale.shape)} do not fit values {list(values.shape)}")
    return values * scale_values(scale).repeat_interleave(values.shape[-1] // scale.shape[-1], -1)


def _product(a: Tensor, b: Tensor, tap: Tap) -> Tensor:
    total = tap("hook_activations", a) @ tap("hook_weights", b).T
    return tap("hook_sum", total).to(torch.bfloat16)
