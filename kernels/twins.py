"""The fused twins of the plain kernels, and the check that they pass before they are used."""

import os
from collections.abc import Callable, Collection
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from interp.kernels.tap import Twins
from interp.kernels.trials import Sizes, trials

_CPU = torch.device("cpu")
# The largest error that rounding explains, as a share of the largest value.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def obstacle(devices: Collection[torch.device], dtype: torch.dtype = torch.float32) -> str | None:
    """Why there can be no twins, if there cannot."""
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if others := {device.type for device in devices} - {"cuda", "cpu" if interpreted else "cuda"}:
        return f"they need a CUDA GPU, and the model is on {min(others)}"
    if dtype not in _TOLERANCES:
        return f"they do not compute in {dtype}"
    return None if find_spec("triton") else "they need Triton, which is not installed"


def twin_of(kernel: Callable) -> Callable:
    """It has the kernel's name, in the module beside the kernel's. This imports Triton."""
    return getattr(import_module(f"{kernel.__module__}_fused"), kernel.__name__)


def twins_of(kernels: Collection[Callable]) -> Twins:
    return {kernel: partial(_on_own_device, twin_of(kernel)) for kernel in kernels}


@cache
@torch.no_grad()
def failure(kernels: tuple[Callable, ...], sizes: Sizes, device: torch.device) -> str | None:
    """The first twin that does not build on this device, or does not agree with its plain kernel.

    That runs on the CPU, out of reach of the card and its settings.
    """
    with _CPU, torch.autocast("cpu", enabled=False):
        pairs = zip(trials(sizes, _CPU), trials(sizes, device), strict=True)
        for (kernel, on_host), (_, on_device) in pairs:
            if kernel not in kernels:
                continue
            try:
                found = _flat(_on_own_device(twin_of(kernel), *on_device))
            except Exception as error:  # Triton and its compilers raise many kinds.
                cause = str(error).strip().rpartition("\n")[2][:200]
                return f"{kernel.__name__} failed on {device} ({type(error).__name__}: {cause})"
            if not _agree(found, _flat(kernel(*on_host)), _TOLERANCES[sizes.dtype]):
                return f"{kernel.__name__} does not agree with its plain kernel on {device}"
    return None


def _flat(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    parts = output if isinstance(output, tuple) else (output,)
    return torch.cat([part.flatten().float().cpu() for part in parts])


def _agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    largest = float(expected[expected.isfinite()].abs().max())
    return found.shape == expected.shape and found.allclose(expected, 0, tolerance * largest)


def _on_own_device(twin: Callable, first: Tensor, *others: Any) -> Any:
    """Triton launches on the current GPU, wherever the tensors are."""
    with torch.cuda.device_of(first):
        return twin(first, *others)
