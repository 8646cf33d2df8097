"""Matrices that stay in host memory, and cross to a GPU while it computes."""

import mmap
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor

from interp.errors import InterpError, format_bytes
from interp.models.deepseek.matrices import Packed

# Experts that are on their way. Some take longer to copy than to compute, and others less.
_AHEAD = 8
_ALIGNMENT = 256
# cudaHostRegisterPortable: for every GPU, and not only the current one.
_PORTABLE = 1


def copied_ahead(
    experts: Iterable[dict[str, Packed]], device: torch.device
) -> Iterator[dict[str, Packed]]:
    """Each expert's matrices on ``device``. A GPU copies the next ones while it uses this one."""
    if device.type != "cuda":
        yield from (_moved(expert, device) for expert in experts)
        return
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    under_way: deque[tuple[dict[str, Packed], torch.cuda.Event]] = deque()

    def arrived() -> dict[str, Packed]:
        expert, copied = under_way.popleft()
        computing.wait_event(copied)
        return expert

    for expert in experts:
        # The copy may reuse the memory of an expert that is freed, but still being computed.
        copying.wait_stream(computing)
        with torch.cuda.stream(copying):
            under_way.append((_moved(expert, device), copying.record_event()))
        if len(under_way) > _AHEAD:
            yield arrived()
    while under_way:
        yield arrived()


def page_locked(matrices: Mapping[str, Packed]) -> dict[str, Packed]:
    """Copies that a GPU can read without the host's help.

    They share one block, since torch would round each one's size up to a power of two.
    """
    tensors = [x for each in matrices.values() for x in (each.codes, each.scale) if x is not None]
    sizes = [x.nbytes + -x.nbytes % _ALIGNMENT for x in tensors]
    places = iter(_locked_block(sum(sizes)).split(sizes))

    def placed(x: Tensor) -> Tensor:
        return next(places)[: x.nbytes].view(x.dtype).view(x.shape).copy_(x)

    return {
        name: Packed(placed(x.codes), None if x.scale is None else placed(x.scale), x.tile_rows)
        for name, x in matrices.items()
    }


def _locked_block(size: int) -> Tensor:
    # With room to keep to pages of its own.
    memory, runtime = np.empty(size + 2 * mmap.PAGESIZE, np.uint8), torch.cuda.cudart()
    start = -memory.ctypes.data % mmap.PAGESIZE
    block = torch.from_numpy(memory[start : start + size])
    if int(runtime.cudaHostRegister(block.data_ptr(), size, _PORTABLE)):
        # CUDA holds the error until it is read, and would blame the next kernel. torch has no
        # cudaGetLastError, but calls it after each launch.
        with suppress(RuntimeError):
            torch.ones(1, device="cuda")
        raise InterpError(
            f"CUDA could not lock another {format_bytes(size)} of host memory for the weights: "
            "use streamed weights"
        )
    weakref.finalize(memory, runtime.cudaHostUnregister, block.data_ptr()).atexit = False
    return block


def _moved(expert: Mapping[str, Packed], device: torch.device) -> dict[str, Packed]:
    return {name: matrix.to(device) for name, matrix in expert.items()}


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
