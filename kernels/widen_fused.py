"""The fused twin of ``widen.widen``. It decodes by bits, so it needs no FP8 hardware."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from interp.kernels import tiles
from interp.kernels import widen as plain
from interp.kernels.quantise import E4M3, scale_values

_TILE_ROWS, _TILE_BYTES = 8, 256


def widen(
    codes: Tensor, scale: Tensor, dtype: torch.dtype, tile_rows: int = 1
) -> Float[Tensor, "n k"]:
    if codes.dtype != E4M3 and codes.dtype not in plain.FP4_TYPES:
        return plain.widen(codes, scale, dtype, tile_rows)
    rows, columns = plain.widened_shape(codes, scale, tile_rows)
    weight = torch.empty(rows, columns, dtype=dtype, device=codes.device)
    _widen[tiles.tiles_in(rows, _TILE_ROWS), tiles.tiles_in(codes.shape[1], _TILE_BYTES)](
        codes.contiguous().view(torch.uint8),
        (scale if scale.dtype == torch.uint8 else scale_values(scale)).contiguous(),
        weight,
        rows,
        columns,
        codes.shape[1],
        PER_BYTE=columns // codes.shape[1],
        SCALE_ROWS=tile_rows,
        SCALE_COLUMNS=columns // scale.shape[1],
        TILE_ROWS=_TILE_ROWS,
        TILE_BYTES=_TILE_BYTES,
    )
    return weight


@triton.jit(do_not_specialize=["rows"])
def _widen(
    CODES: tl.tensor,
    SCALE: tl.tensor,
    WEIGHT: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_bytes: tl.tensor,
    PER_BYTE: tl.constexpr,
    SCALE_ROWS: tl.constexpr,
    SCALE_COLUMNS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_BYTES: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]).to(tl.int64)
    at = tl.program_id(1) * TILE_BYTES + tl.arange(0, TILE_BYTES)[None, :]
    code = tl.load(CODES + row * row_bytes + at, (row < rows) & (at < row_bytes), 0).to(tl.int32)
    # A code's sign, exponent and mantissa, moved to their places in an FP16, give its value times
    # a power of two: the difference between the two formats' biases.
    if PER_BYTE == 2:
        code = tl.interleave(code & 15, code >> 4)
        values = _from_half_bits((code & 8) << 12 | (code & 7) << 9) * 16384.0
    else:
        values = _from_half_bits((code & 128) << 8 | (code & 127) << 7) * 256.0
        values = tl.where(code & 127 == 127, float("nan"), values)

    column = tl.program_id(1) * TILE_BYTES * PER_BYTE + tl.arange(0, TILE_BYTES * PER_BYTE)[None, :]
    real = (row < rows) & (column < columns)
    place = row // SCALE_ROWS * (columns // SCALE_COLUMNS) + column // SCALE_COLUMNS
    scale = tl.load(SCALE + place, real, 0)
    if SCALE.dtype.element_ty == tl.uint8:
        # An E8M0 byte is an FP32's exponent. Only 0, which means 2^-127, is a subnormal one.
        scale = tl.maximum(scale.to(tl.int32) << 23, 1 << 22).to(tl.float32, bitcast=True)
    tl.store(WEIGHT + row * columns + column, (values * scale).to(WEIGHT.dtype.element_ty), real)


@triton.jit
def _from_half_bits(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)
