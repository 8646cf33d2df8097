"""The fused twin of ``rope.rotate_pairs``."""

import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from interp.kernels import rope, tiles

_TILE = 2048


def rotate_pairs(
    x: Float[Tensor, "batch pos head dim"],
    cos: Float[Tensor, "pos pair"],
    sin: Float[Tensor, "pos pair"],
) -> Float[Tensor, "batch pos head dim"]:
    _, positions, heads, dim = x.shape
    if dim % 2 or not x.numel():
        return rope.rotate_pairs(x, cos, sin)
    rotated, rows, width = x.new_empty(x.shape), x.numel() // dim, tiles.padded(dim)
    tile_rows = max(1, _TILE // width)
    _rotate_pairs[(tiles.tiles_in(rows, tile_rows),)](
        x.contiguous(),
        *(each.expand(positions, -1).contiguous() for each in (cos, sin)),
        rotated,
        rows,
        positions,
        heads,
        DIM=dim,
        PAIRS=cos.shape[-1],
        TILE_ROWS=tile_rows,
        TILE_DIM=width,
    )
    return rotated


@triton.jit(do_not_specialize=["rows", "positions", "heads"])
def _rotate_pairs(
    X: tl.tensor,
    COS: tl.tensor,
    SIN: tl.tensor,
    ROTATED: tl.tensor,
    rows: tl.tensor,
    positions: tl.tensor,
    heads: tl.tensor,
    DIM: tl.constexpr,
    PAIRS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_DIM: tl.constexpr,
) -> None:
    row = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    dims = tl.arange(0, TILE_DIM)[None, :]
    place, real = row.to(tl.int64) * DIM + dims, (row < rows) & (dims < DIM)
    x = tl.load(X + place, real, 0.0)
    even, odd = tl.split(tl.reshape(x.to(tl.float32), (TILE_ROWS, TILE_DIM // 2, 2)))
    # The channels that stay still turn by an angle of 0.
    pair = tl.arange(0, TILE_DIM // 2)[None, :] - (DIM // 2 - PAIRS)
    angle, moving = row // heads % positions * PAIRS + pair, (pair >= 0) & (pair < PAIRS)
    cos, sin = tl.load(COS + angle, moving, 1.0), tl.load(SIN + angle, moving, 0.0)
    rotated = tl.interleave(even * cos - odd * sin, odd * cos + even * sin)
    tl.store(ROTATED + place, rotated.to(x.dtype), real)
