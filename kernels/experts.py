"""The steps of an expert between and after its matrix products."""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import silu


def swiglu(
    gate: Float[Tensor, "... neuron"],
    up: Float[Tensor, "... neuron"],
    weight: Float[Tensor, "... 1"] | None,
    limit: float,
    activation: Callable[[Tensor], Tensor] = silu,
) -> Float[Tensor, "... neuron"]:
    """DeepSeek's, which clamps its inputs and computes in FP32, times the route's ``weight``."""
    precise = torch.promote_types(gate.dtype, torch.float32)
    gated = activation(gate.to(precise).clamp(max=limit)) * up.to(precise).clamp(-limit, limit)
    return (gated if weight is None else weight * gated).to(gate.dtype)


def add_rows(
    total: Float[Tensor, "token model"],
    rows: Int[Tensor, " route"],
    output: Float[Tensor, "route model"],
) -> Float[Tensor, "token model"]:
    """Add an expert's output to its tokens' sums, in place."""
    return total.index_add_(0, rows, output.to(total.dtype))
