"""DeepSeek's linear layers: in FP32, with inputs rounded to FP8, and with weights that stay packed.

A ``block`` argument is the number of inputs that share an FP8 scale, or 0 for no rounding.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.nn.functional import linear

from interp.common.devices import has_bf16
from interp.kernels.gemm import fp4_gemm, fp8_gemm, precise_linear
from interp.kernels.quantise import E4M3, act_quant, qdq8
from interp.kernels.tap import NO_TAP, Tap
from interp.models.calling import call_as
from interp.models.deepseek.matrices import Matrices, Packed


def rounded(x: Tensor, block: int) -> Tensor:
    """A small model uses the largest block that divides its width."""
    return qdq8(x, math.gcd(block, x.shape[-1])) if block else x


def project(module: nn.Module, x: Tensor, block: int) -> Tensor:
    if isinstance(module, StoredLinear):
        return module(x, block=block)
    return module(rounded(x, block))


def project_precisely(module: Any, x: Tensor, tap: Tap) -> Tensor:
    """In at least FP32, whatever the type of the weights."""
    precise = torch.promote_types(x.dtype, torch.float32)
    if x.dtype == precise or module._modules:  # An adapter's weight is not all of it.
        return module(x).to(precise)
    with align_module_device(module):
        weight = module.unscaled() if isinstance(module, StoredLinear) else module.weight
        if weight is None:
            return module(x.to(precise))
        return call_as(module, lambda x: tap.run(precise_linear, x, weight), x)


def stored_product(
    matrices: Matrices,
    name: str,
    packed: Packed,
    block: int,
    tap: Tap,
    x: Tensor,
    weight: Tensor | None = None,
) -> Tensor:
    """x Wᵀ for ``packed``, the matrix ``name``. ``weight`` is that matrix, if it is widened."""
    dtype = _product_type(x)

    def product(x: Tensor) -> Tensor:
        if block and packed.scale is not None:
            gemm = fp8_gemm if packed.codes.dtype == E4M3 else fp4_gemm
            activations = act_quant(x.bfloat16(), math.gcd(block, x.shape[-1]))
            return gemm(*activations, packed.codes, packed.scale, tap, dtype)
        widened = packed.widened(dtype, tap) if weight is None else weight
        return linear(rounded(x, block).to(dtype), widened)

    if not x.requires_grad:  # With small experts, a GPU would wait for autograd's bookkeeping.
        return product(x).to(x.dtype)
    return _Unsaved.apply(x, product, partial(_widen_again, matrices, name)).to(x.dtype)


class StoredLinear(nn.Module):
    """A linear layer whose weight is widened as it is used. With ``groups``, the input has an
    axis for them, and each has its own rows of the weight."""

    def __init__(self, matrices: Matrices, name: str, groups: int, bias: Tensor | None) -> None:
        super().__init__()
        self.matrices, self.name, self.groups, self.bias = matrices, name, groups, bias
        self._held: Packed | None = None
        self._widened: Tensor | None = None
        self._tap = NO_TAP

    def hold(self, packed: Packed | None, tap: Tap = NO_TAP) -> None:
        """Keep the weight at hand for the pieces of a pass; ``None`` lets go of it."""
        self._held, self._widened, self._tap = packed, None, tap

    def unscaled(self) -> Tensor | None:
        """The weight that is held, if it is stored as plain values."""
        return self._held.codes if self._held and self._held.scale is None else None

    def forward(self, x: Tensor, block: int = 0) -> Tensor:
        packed = self._held or self.matrices.take(self.name).to(x.device)
        weight = None if block else self._weight(packed, _product_type(x))
        if not self.groups:
            y = stored_product(self.matrices, self.name, packed, block, self._tap, x, weight)
            return y if self.bias is None else y + self.bias.to(y)
        assert weight is not None
        by_group = x.flatten(0, -3).transpose(0, 1)

        def product(x: Tensor) -> Tensor:
            return x.to(weight.dtype) @ weight.unflatten(0, (self.groups, -1)).mT

        def again(like: Tensor) -> Tensor:
            return _widen_again(self.matrices, self.name, like).unflatten(0, (self.groups, -1))

        y = _Unsaved.apply(by_group, product, again)
        return y.transpose(0, 1).unflatten(0, x.shape[:-2]).to(x.dtype)

    def _weight(self, packed: Packed, dtype: torch.dtype) -> Tensor:
        if self._held is None:
            return packed.widened(dtype)
        if self._widened is None or self._widened.dtype != dtype:
            self._widened = packed.widened(dtype, self._tap)
        return self._widened

    def extra_repr(self) -> str:
        return self.name


class _Unsaved(torch.autograd.Function):
    """A product whose backward pass widens the weight again. Saving it would widen the model."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Callable, weight_like: Callable) -> Tensor:
        ctx.weight_like = weight_like
        return product(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ ctx.weight_like(gradient), None, None


def _widen_again(matrices: Matrices, name: str, like: Tensor) -> Tensor:
    return matrices.take(name).to(like.device).widened(like.dtype)


def _product_type(x: Tensor) -> torch.dtype:
    """A CPU without BF16 instructions multiplies the same numbers many times faster in FP32."""
    slow = x.dtype == torch.bfloat16 and x.device.type == "cpu" and not has_bf16(x.device)
    return torch.float32 if slow else x.dtype
