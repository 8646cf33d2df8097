"""Copies to a GPU that the host does not wait for."""

import torch
from torch import Tensor


def to_device(x: Tensor, device: torch.device) -> Tensor:
    """``x.to(device)`` would wait until the GPU has done all the work that is queued."""
    if device.type != "cuda" or x.device.type != "cpu" or x.requires_grad:
        return x.to(device)
    return x.contiguous().pin_memory().to(device, non_blocking=True)
