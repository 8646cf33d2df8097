"""The fused twin of ``gemm.precise_linear``."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp.kernels import gemm


def precise_linear(
    x: Float[Tensor, "... k"], weight: Float[Tensor, "n k"]
) -> Float[Tensor, "... n"]:
    """Tensor cores multiply 16-bit numbers exactly and sum in FP32, so nothing needs widening."""
    if not x.is_cuda or x.dtype != weight.dtype or x.itemsize > 2:
        return gemm.precise_linear(x, weight)
    product = torch.mm(x.flatten(0, -2), weight.T, out_dtype=torch.float32)
    return product.unflatten(0, x.shape[:-1])
