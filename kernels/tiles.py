"""Sizing the tiles of the fused kernels."""

from functools import cache
from typing import Any

import torch

# The least that a card of compute capability 8.0 or later has. Triton's interpreter gets this too.
_LEAST_SHARED = 99 * 1024
# A tensor core takes no matrix with a shorter side.
SHORTEST_SIDE = 16


@cache
def shared_memory(device: torch.device) -> int:
    """The bytes that one program of a kernel may use."""
    if device.type != "cuda":
        return _LEAST_SHARED
    properties: Any = torch.cuda.get_device_properties(device)
    return properties.shared_memory_per_block_optin


def padded(size: int, least: int = 1) -> int:
    """Every side of a tile is a power of two."""
    return max(least, 1 << (size - 1).bit_length())


def tiles_in(size: int, tile: int) -> int:
    return -(-size // tile)
