"""Which devices a checkpoint's parts go to."""

from collections.abc import Mapping
from typing import Any

import torch

from interp.errors import InterpError

Places = dict[str, torch.device]
# The names by which transformers spreads a model over all devices.
SPREADING = ("auto", "balanced", "balanced_low_0", "sequential")

# What ``weights="auto"`` leaves on each device for activations: this share, up to this much.
SHARE_FOR_WORK, _MOST_FOR_WORK = 0.2, 12_000_000_000


def less_work(free: Mapping[torch.device, int]) -> dict[torch.device, int]:
    return {d: n - min(int(SHARE_FOR_WORK * n), _MOST_FOR_WORK) for d, n in free.items()}


def spread(sizes: Mapping[str, int], room: Mapping[torch.device, int]) -> Places | None:
    """Consecutive parts on each device in turn, or ``None`` if they do not fit.

    The GPUs are filled about evenly, since the fullest one limits the batch. A CPU after them
    takes only what is left.
    """
    on_gpus = sum(n for device, n in room.items() if device.type != "cpu")
    fullness = sum(sizes.values()) / max(1, on_gpus)
    places: Places = {}
    waiting = list(sizes)
    for device, free in room.items():
        share, used = free if device.type == "cpu" else fullness * free, 0
        while waiting and used <= share and used + sizes[waiting[0]] <= free:
            used += sizes[waiting[0]]
            places[waiting.pop(0)] = device
    return None if waiting else places


def as_mapped(parts: Mapping[str, int], device_map: Mapping[str, Any]) -> Places:
    """The devices that a transformers ``device_map`` gives these modules."""
    places = {}
    for part in parts:
        owners = [key for key in device_map if not key or f"{part}.".startswith(f"{key}.")]
        if not owners or (device := device_map[max(owners, key=len)]) == "disk":
            raise InterpError(
                f"device_map gives {part} no device: these weights are placed a whole layer at a "
                'time, and weights="streamed" leaves them on disk'
            )
        places[part] = torch.device(device)
    return places
