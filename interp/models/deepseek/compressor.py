"""DeepSeek's compressors: V4's overlapping and heavy ones, its indexer's, and V4.1's pairs."""

from typing import Any

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.cache import closing_windows
from interp.kernels.compress import pool
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.models.deepseek.linear import project_precisely


def compress(
    module: Any, geometry: Geometry, h: Float[Tensor, "batch pos model"], past: Past, tap: Tap
) -> tuple[Float[Tensor, "batch entry 1 dim"], Int[Tensor, " entry"]]:
    """The normalised entries that these tokens close, and the positions to rotate them at."""
    projections = [
        getattr(module, name) for name in ("kv_proj", "gate_proj") if hasattr(module, name)
    ]
    per_token = torch.stack([project_precisely(each, h, tap) for each in projections], dim=2)
    slots, filled, starts = closing_windows(past, (module, "open window"), per_token, geometry)
    slots = _own_halves(slots, geometry, tap)
    payload, content = slots[:, :, :, :1], slots[:, :, :, 1:]

    if len(projections) == 1:  # V4.1 at ratio 1 has nothing to weigh.
        pooled = tap("hook_pooled", tap("hook_payload", payload)[:, :, 0])
    else:
        logits = tap("hook_gate_content", content)
        if hasattr(module, "position_bias"):
            with align_module_device(module):
                bias = slot_bias(module.position_bias, geometry)
            logits = logits + tap("hook_gate_bias", bias.to(logits))
        pooled = pool(payload, logits, filled, tap)
    return module.kv_norm(pooled.to(h.dtype)), starts


def _own_halves(slots: Tensor, geometry: Geometry, tap: Tap) -> Tensor:
    """As ``own_channels``. The site says how much of each half of the projections a slot takes."""
    if not tap.watches("hook_halves"):
        return own_channels(slots, geometry, dim=2)
    usual = torch.eye(2).to(slots).repeat_interleave(geometry.block, dim=0)
    halves = tap("hook_halves", usual[:, None])
    return (slots.unflatten(-1, (2, -1)) * halves[..., None]).sum(dim=-2)


def slot_bias(
    position_bias: Float[Tensor, "phase channels"], geometry: Geometry
) -> Float[Tensor, "slot 1 dim"]:
    """The stored bias (``ape``), which has a row for each phase, laid out by slot."""
    by_slot = position_bias.repeat(geometry.window // geometry.block, 1)
    return own_channels(by_slot, geometry, dim=0)[:, None]


def own_channels(x: Tensor, geometry: Geometry, dim: int) -> Tensor:
    """With overlap, the older block's slots use the first half of the channels."""
    if geometry.window == geometry.block:
        return x
    older, newer = x.split(geometry.block, dim=dim)
    half = x.shape[-1] // 2
    return torch.cat([older[..., :half], newer[..., half:]], dim=dim)
