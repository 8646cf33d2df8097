"""The fused twins of ``experts``."""

from collections.abc import Callable

import triton
import triton.language as tl
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import silu

from interp.kernels import experts, tiles

_TILE = 1024


def swiglu(
    gate: Float[Tensor, "... neuron"],
    up: Float[Tensor, "... neuron"],
    weight: Float[Tensor, "... 1"] | None,
    limit: float,
    activation: Callable[[Tensor], Tensor] = silu,
) -> Float[Tensor, "... neuron"]:
    if activation is not silu:
        return experts.swiglu(gate, up, weight, limit, activation)
    gated, width = gate.new_empty(gate.shape), gate.shape[-1]
    _swiglu[gate.numel() // width, tiles.tiles_in(width, _TILE)](
        gate.contiguous(),
        up.expand_as(gate).contiguous(),
        None if weight is None else weight.contiguous(),
        gated,
        float(limit),
        width,
        TILE=_TILE,
    )
    return gated


@triton.jit(do_not_specialize_on_alignment=["WEIGHT"])
def _swiglu(
    GATE: tl.tensor,
    UP: tl.tensor,
    WEIGHT: tl.tensor,
    GATED: tl.tensor,
    limit: tl.tensor,
    width: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    neuron = tl.program_id(1) * TILE + tl.arange(0, TILE)
    place, real = token * width + neuron, neuron < width
    gate = tl.load(GATE + place, real, 0.0).to(tl.float32)
    up = tl.load(UP + place, real, 0.0).to(tl.float32)
    # Unlike a minimum, a comparison lets a NaN through.
    gate = tl.where(gate > limit, limit, gate)
    up = tl.where(up > limit, limit, tl.where(up < -limit, -limit, up))
    gated = gate * tl.sigmoid(gate) * up
    if WEIGHT is not None:
        gated *= tl.load(WEIGHT + token)
    tl.store(GATED + place, gated.to(GATED.dtype.element_ty), real)


def add_rows(
    total: Float[Tensor, "token model"],
    rows: Int[Tensor, " route"],
    output: Float[Tensor, "route model"],
) -> Float[Tensor, "token model"]:
    width = total.shape[1]
    output = output.expand(len(rows), width).contiguous()
    _add_rows[len(rows), tiles.tiles_in(width, _TILE)](
        total, rows.contiguous(), output, width, *total.stride(), TILE=_TILE
    )
    return total


@triton.jit(do_not_specialize_on_alignment=["ROWS"])
def _add_rows(
    TOTAL: tl.tensor,
    ROWS: tl.tensor,
    OUTPUT: tl.tensor,
    width: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    route = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)
    output = tl.load(OUTPUT + route * width + column, column < width, 0.0).to(tl.float32)
    # A hash table may send a token to one expert twice.
    place = TOTAL + tl.load(ROWS + route) * row_stride + column * column_stride
    tl.atomic_add(place, output, column < width, sem="relaxed")
