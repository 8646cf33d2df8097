"""Whether a model takes the fused kernels, and what that changes about its passes."""

import warnings
from collections.abc import Callable, Collection
from typing import get_args

import torch

from interp.errors import InterpError
from interp.hooks.info import ModelInfo
from interp.kernels import twins
from interp.kernels.tap import Twins
from interp.kernels.trials import Sizes
from interp.options.shared import Kernels

# The plain kernels that a model's pass could fuse, and the sizes that it calls them with.
Fusable = tuple[tuple[Callable, ...], Sizes]

_FASTER_ON = "cuda"
_SHARE_FOR_SEGMENT = 1 / 3


def require_possible(choice: Kernels, devices: Collection[torch.device]) -> None:
    """What can be refused before a model is loaded."""
    if choice not in get_args(Kernels):
        raise InterpError(f"kernels {choice!r}: use one of {', '.join(get_args(Kernels))}")
    if choice == "fused" and (obstacle := twins.obstacle(devices)):
        raise _refusal(obstacle)


def chosen_twins(
    choice: Kernels, devices: Collection[torch.device], fusable: Fusable | None, name: str
) -> Twins:
    """All of a model's twins, once each has passed its check; or none."""
    require_possible(choice, devices)
    on_gpus = all(device.type == _FASTER_ON for device in devices)
    if choice == "plain" or (choice == "auto" and not on_gpus):
        return {}
    if fusable is None:
        if choice == "fused":
            raise _refusal(f"they are for DeepSeek and the block selectors, not {name}")
        return {}
    kernels, sizes = fusable
    if obstacle := twins.obstacle(devices, sizes.dtype):
        if choice == "fused":
            raise _refusal(obstacle)
        return {}
    for device in devices:
        if failure := twins.failure(kernels, sizes, device):
            if choice == "fused":
                raise _refusal(failure)
            warnings.warn(f"the fused kernel {failure}: using the plain kernels", stacklevel=2)
            return {}
    return twins.twins_of(kernels)


def sizes_of(cfg: ModelInfo, dtype: torch.dtype, entries: bool, rotary_pairs: int = 1) -> Sizes:
    attention = cfg.n_heads, cfg.n_kv_heads, cfg.d_head, cfg.index_heads, cfg.d_index
    return Sizes(dtype, *attention, cfg.n_streams, cfg.d_model, entries, rotary_pairs)


def segment_tokens(cfg: ModelInfo, memory: int) -> int:
    """The tokens that go through a fused layer at a time, with so many bytes to work in.

    It is a power of two, so that a little more or less free memory does not change the rounding.
    """
    fitting = int(_SHARE_FOR_SEGMENT * memory) // (4 * cfg.work_per_token)
    return 1 << max(0, fitting.bit_length() - 1)


def _refusal(reason: str) -> InterpError:
    return InterpError(f"cannot use fused kernels: {reason}. Set kernels to auto or plain")
