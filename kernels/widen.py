"""Widening FP8 and FP4 matrices, as they are stored, to a type that can be multiplied."""

from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.kernels.quantise import E4M3, scale_values, unpack_fp4

FP4_TYPES = (torch.uint8, torch.int8, torch.float4_e2m1fn_x2)
# Values that a CPU widens at a time, so that they are still in its cache when they are scaled.
_CPU_BLOCK = 1 << 20


def widen(
    codes: Tensor, scale: Tensor, dtype: torch.dtype, tile_rows: int = 1
) -> Float[Tensor, "n k"]:
    """E4M3 codes [n, k], or E2M1 codes packed in bytes [n, k/2], times their scales.

    A scale covers ``tile_rows`` rows and an equal share of the columns. It may be an E8M0 byte.
    """
    fp4, (rows, columns) = codes.dtype in FP4_TYPES, widened_shape(codes, scale, tile_rows)
    factors = _factors(scale, dtype)[:, :, None]
    if tile_rows > 1:
        factors = factors.repeat_interleave(tile_rows, dim=0)[:rows]
    if codes.itemsize > 1 or codes.shape[1] % 2 or scale.requires_grad:
        values = (unpack_fp4(codes) if fp4 else codes).float().view(*factors.shape[:2], -1)
        return (values * factors).flatten(1).to(dtype)

    table, pairs = _table(fp4, codes.device), codes.contiguous().view(torch.uint16)
    weight = torch.empty(rows, columns, dtype=dtype, device=codes.device)
    step = max(1, _CPU_BLOCK // columns) if codes.device.type == "cpu" else rows
    for index, factor, block in zip(
        *(x.split(step) for x in (pairs, factors, weight)), strict=True
    ):
        words = table.expand(len(block), -1)
        if dtype == torch.bfloat16:
            torch.gather(words, 1, index.long(), out=block.view(table.dtype))
        else:
            block.copy_(words.gather(1, index.long()).view(torch.bfloat16))
        block.view(*factor.shape[:2], -1).mul_(factor)
    return weight


def widened_shape(codes: Tensor, scale: Tensor, tile_rows: int) -> tuple[int, int]:
    """Raises unless the scales tile it."""
    rows, columns = len(codes), codes.shape[1] * (2 if codes.dtype in FP4_TYPES else 1)
    if len(scale) != -(-rows // tile_rows) or columns % scale.shape[1]:
        raise InterpError(f"scales {list(scale.shape)} do not tile weights {[rows, columns]}")
    return rows, columns


@cache
def _table(fp4: bool, device: torch.device) -> Tensor:
    """For every two bytes of codes, their values in BF16, which holds them exactly, as one word."""
    codes = torch.arange(1 << 16, device="cpu").to(torch.uint16).view(torch.uint8)
    values = unpack_fp4(codes) if fp4 else codes.view(E4M3)
    return values.bfloat16().view(torch.int64 if fp4 else torch.int32).to(device)


def _factors(scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Scales in a type that holds them exactly: ``dtype``, if that does."""
    if scale.itemsize == 1 and scale.dtype != E4M3:
        # An E8M0 byte is a BF16's exponent. Only 0, which means 2^-127, is a subnormal one.
        bits = (scale.view(torch.uint8).short() << 7).clamp_(min=1 << 6)
        powers = bits.view(torch.bfloat16)
        return powers if dtype == torch.bfloat16 else powers.float()
    return scale_values(scale)
