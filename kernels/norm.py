"""A norm layer whose scale can be read, written or held fixed."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from interp.kernels.tap import Tap


def rescaled(
    norm: Any, x: Float[Tensor, "batch pos model"], normalised: Tensor, tap: Tap
) -> Float[Tensor, "batch pos model"]:
    """``normalised``, which is ``norm(x)``, as if it had been divided by the tapped scale.

    With the scale detached, the result is linear in ``x``, which direct attribution needs.
    """
    if not tap.watches("hook_scale"):
        return normalised
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    x = x - x.mean(dim=-1, keepdim=True) if isinstance(norm, nn.LayerNorm) else x
    eps = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", 0.0)
    scale = (x.square().mean(dim=-1, keepdim=True) + eps).sqrt()
    bias = 0 if getattr(norm, "bias", None) is None else norm.bias
    return (normalised - bias) * (scale / tap("hook_scale", scale)).to(normalised.dtype) + bias
