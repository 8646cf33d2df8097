"""The memory that a DeepSeek model's weights take in each mode, and which modes fit."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from interp.checkpoints.placement import Places, as_mapped, less_work, spread
from interp.checkpoints.pretrained import too_large, type_name
from interp.checkpoints.shards import OnDisk
from interp.common.advice import spelled
from interp.common.devices import free_memory, gpus
from interp.errors import InterpError
from interp.models.deepseek.layout import Stored, is_matrix, released_name
from interp.models.deepseek.storage import Storage
from interp.options.shared import WeightMode

_CPU = torch.device("cpu")
_SAMPLED = 48


def part_of(name: str) -> str:
    """The module that is placed whole, and that a tensor with transformers' name belongs to."""
    scopes = name.split(".")
    depth = 3 if scopes[1] == "layers" else 2
    return "lm_head" if scopes[0] == "lm_head" else ".".join(scopes[:depth])


@dataclass(frozen=True)
class Footprint:
    """Of a network without weights, stored as ``tensors``, for ``device`` or a ``device_map``."""

    network: Any
    tensors: Mapping[str, OnDisk | Stored]
    device: torch.device
    device_map: str | dict[str, Any] | None

    def fastest(self) -> WeightMode:
        """The first mode that leaves room to work in. With GPUs, no layer computes on the CPU."""
        if self._with_room("widened"):
            return "widened"
        return "packed" if self._with_room("packed") or self._on_host() else "streamed"

    def places(self, mode: WeightMode) -> Places | None:
        """Where each part goes; ``None`` if they do not fit."""
        sizes = self._sizes(mode)
        if isinstance(self.device_map, dict):
            return as_mapped(sizes, self.device_map)
        if mode == "packed" and not self._with_room(mode) and (on_host := self._on_host()):
            return on_host
        free = self._free
        if mode == "streamed":  # One layer at a time keeps only one device busy.
            roomiest = max(free, key=lambda device: (device.type != "cpu", free[device]))
            free = {roomiest: free[roomiest]}
        return spread(sizes, less_work(free)) or spread(sizes, free)

    def left_free(self, mode: WeightMode) -> int | None:
        """On the fullest device that computes."""
        if (places := self.places(mode)) is None:
            return None
        sizes, used = self._sizes(mode), {*places.values()}
        return min(
            free_memory(device) - sum(n for part, n in sizes.items() if places[part] == device)
            for device in used - {_CPU} or used
        )

    def storage(self, mode: WeightMode) -> Storage:
        held = sum(self._sizes(mode).values())
        experts = [x for k, x in self.tensors.items() if ".experts." in k and isinstance(x, OnDisk)]
        sample = experts[-_SAMPLED:]
        files = {(x.path, x.modified) for x in self.tensors.values() if isinstance(x, OnDisk)}
        sizes = self._shapes, held, self._matrix_bytes.total()
        places = self.places(mode) or {}
        on_host = sum(n for part, n in self._matrix_bytes.items() if places.get(part) == _CPU)
        crossing = on_host if mode == "packed" and set(places.values()) != {_CPU} else 0
        return Storage(
            mode, tuple(sorted(files)), str(self.network.dtype), *sizes, sample, crossing
        )

    def refusal(self, source: Path | str, mode: WeightMode) -> InterpError:
        advice = f"use {spelled('weights', 'auto')}, or {spelled('device', 'auto')} for all GPUs"
        if mode == "streamed":
            advice = "use a larger machine"
        needed, free = sum(self._sizes(mode).values()), sum(self._free.values())
        described = f"as {type_name(self.network.dtype)}" if mode == "widened" else mode
        return too_large(source, self.network, needed, described, free, advice)

    def _with_room(self, mode: WeightMode) -> Places | None:
        """On the GPUs alone, if there are any."""
        on_gpus = {device: free for device, free in self._free.items() if device.type != "cpu"}
        return spread(self._sizes(mode), less_work(on_gpus or self._free))

    def _on_host(self) -> Places | None:
        """The layers' matrices in host memory, and the rest on one GPU, as for streaming."""
        places = None if isinstance(self.device_map, dict) else self.places("streamed")
        if not places or any(device.type != "cuda" for device in places.values()):
            return None
        if self._matrix_bytes.total() > less_work({_CPU: free_memory(_CPU)})[_CPU]:
            return None
        return places | dict.fromkeys(self._matrix_bytes, _CPU)

    def _sizes(self, mode: WeightMode) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for name, shape in self._shapes.items():
            if mode == "widened" or not is_matrix(released_name(name)):
                sizes[part_of(name)] += shape.numel() * self.network.dtype.itemsize
        if mode == "packed":
            sizes.update(self._matrix_bytes)
        if mode == "streamed":
            sizes["model.layers.0"] += max(self._matrix_bytes.values())
        return sizes

    @cached_property
    def _shapes(self) -> dict[str, torch.Size]:
        return {name: weight.shape for name, weight in self.network.named_parameters()}

    @cached_property
    def _matrix_bytes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        layers = len(self.network.model.layers)
        for name, tensor in self.tensors.items():
            if is_matrix(name) and (layer := int(name.split(".")[1])) < layers:
                sizes[f"model.layers.{layer}"] += tensor.nbytes
        return sizes

    @cached_property
    def _free(self) -> dict[torch.device, int]:
        devices = [self.device] if self.device_map is None else [*gpus(), _CPU]
        return {device: free_memory(device) for device in devices}
