"""The fused twin of ``norm.unit_rms``."""

import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from interp.kernels import tiles

_TILE = 2048


def unit_rms(x: Float[Tensor, "... dim"], eps: float) -> Float[Tensor, "... dim"]:
    dim = x.shape[-1]
    normalised, rows, width = x.new_empty(x.shape), x.numel() // dim, tiles.padded(dim)
    tile_rows = max(1, _TILE // width)
    _unit_rms[(tiles.tiles_in(rows, tile_rows),)](
        x.contiguous(), normalised, eps, rows, DIM=dim, TILE_ROWS=tile_rows, TILE_DIM=width
    )
    return normalised


@triton.jit(do_not_specialize=["rows"])
def _unit_rms(
    X: tl.tensor,
    NORMALISED: tl.tensor,
    eps: tl.tensor,
    rows: tl.tensor,
    DIM: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DIM: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]).to(tl.int64)
    dims = tl.arange(0, TILE_DIM)[None, :]
    place, real = row * DIM + dims, (row < rows) & (dims < DIM)
    x = tl.load(X + place, real, 0.0).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, axis=1) / DIM + eps)[:, None]
    tl.store(NORMALISED + place, x.to(NORMALISED.dtype.element_ty), real)
