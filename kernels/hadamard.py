"""The Hadamard rotation that spreads outliers before the indexer's FP4 quantiser."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.kernels.tap import NO_TAP, Tap


def hadamard(x: Float[Tensor, "... dim"], tap: Tap = NO_TAP) -> Float[Tensor, "... dim"]:
    """x H / √n with Sylvester's matrix. It keeps dot products, and is its own inverse."""
    size = x.shape[-1]
    if size & (size - 1):
        raise InterpError(f"a Hadamard rotation needs a width that is a power of two, not {size}")
    precise = torch.promote_types(x.dtype, torch.float32)
    step = torch.tensor([[1, 1], [1, -1]], dtype=precise, device=x.device)
    matrix = step[:1, :1]
    while len(matrix) < size:
        matrix = torch.kron(step, matrix)
    return tap("hook_rotated", (x.to(precise) @ matrix * size**-0.5).to(x.dtype))
