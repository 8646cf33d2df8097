"""Choosing where a model runs."""

import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from interp.common.advice import spelled
from interp.errors import InterpError, brief

_CGROUP = Path("/sys/fs/cgroup")


def resolve_device(device: str | torch.device | None) -> torch.device:
    """The device asked for, if it works. By default CUDA if there is one, else the CPU."""
    if device is None or device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = brief(str(error).splitlines()[0])
        raise InterpError(f"device {str(device)!r} is not usable ({cause}): try cpu") from None
    return torch.device(device)


def require_type(device: torch.device, dtype: torch.dtype | None, who: str) -> None:
    """Apple's GPUs, for one, have neither FP8 nor FP64."""
    try:
        torch.ones(1, device=device).to(dtype).float()
    except (TypeError, RuntimeError) as error:
        raise InterpError(
            f"{who} needs {str(dtype).removeprefix('torch.')}, which {device.type} lacks: "
            f"use {spelled('device', 'cpu')}"
        ) from error


def gpus() -> list[torch.device]:
    return [torch.device("cuda", i) for i in range(torch.cuda.device_count())]


def free_disk(folder: Path) -> int:
    """Bytes that can be written there. The folder need not exist yet."""
    folder = folder.expanduser().absolute()
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def free_memory(device: torch.device) -> int:
    """Bytes that can still be allocated there."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = int(psutil.virtual_memory().available)
    # A container is killed at its own limit, however much the machine has.
    with suppress(OSError, ValueError, KeyError):
        counters = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(counters["anon"]))
    return free


@cache
def has_bf16(device: torch.device) -> bool:
    """Whether it multiplies BF16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities().items() if device.type == "cpu" else ()
    return any(has for name, has in capabilities if "bf16" in name)
