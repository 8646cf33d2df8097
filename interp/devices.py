"""Choosing where a model runs."""

import torch

from interp.errors import InterpError


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The device asked for, if it works. By default CUDA if there is one, else the CPU."""
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:80]
        raise InterpError(f"device {str(device)!r} is not usable ({cause}): try cpu") from None
    return torch.device(device)
