"""Telling weights and interventions apart by their values."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from interp.common.progress import progress_bar

# A tensor of this many values is hashed in chunks, side by side.
_LARGE = 1 << 19
_CHUNK = 1 << 22
_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, Enum, PurePath)
_PLAIN_TOO = (torch.dtype, torch.device, np.generic)


def digest_tensors(tensors: Mapping[str, Tensor], owner: nn.Module | None = None) -> str:
    """A SHA-256 over each tensor's name, shape, dtype and values.

    Weights that ``owner`` has offloaded are fetched.
    """
    digest = hashlib.sha256()
    bar = progress_bar("hash", len(tensors), "tensors", shown=True)
    with bar, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, tensor in sorted(tensors.items()):
            digest.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
            if tensor.is_meta and hasattr(owner, "hf_device_map"):
                tensor = _offloaded(owner, name)
            values = tensor.detach().flatten()[: 0 if tensor.is_meta else None]
            if len(values) < _LARGE:
                digest.update(_bytes(values))
            else:
                hashes = pool.map(
                    lambda x: hashlib.sha256(_bytes(x)).digest(), values.split(_CHUNK)
                )
                digest.update(b"".join(hashes))
            bar.update()
    return digest.hexdigest()


def _bytes(values: Tensor) -> Any:
    return values.cpu().contiguous().view(torch.uint8).numpy().data if len(values) else b""


def _offloaded(network: Any, name: str) -> Tensor:
    from accelerate.utils import align_module_device

    scope, _, leaf = name.rpartition(".")
    module = network.get_submodule(scope)
    with align_module_device(module) if hasattr(module, "_hf_hook") else nullcontext():
        return getattr(module, leaf)


def is_plain(value: Any) -> bool:
    """Whether its ``repr`` shows all of it."""
    if isinstance(value, dict):
        return is_plain([*value.items()])
    return all(map(is_plain, value)) if type(value) in (list, tuple) else isinstance(value, _PLAIN)


def digest_value(value: Any) -> str:
    """Of numbers, text, arrays and tensors, however they are nested. Of anything else, such as a
    function, only the type counts."""
    return hashlib.sha256("\0".join(_parts(value, depth=0)).encode()).hexdigest()


def _parts(value: Any, depth: int) -> Iterator[str]:
    yield type(value).__qualname__
    if isinstance(value, (*_PLAIN, *_PLAIN_TOO)):
        yield repr(value)
    elif isinstance(value, Tensor):
        yield digest_tensors({"": value})
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.shape}{value.dtype}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, set | frozenset):
        yield from sorted(map(digest_value, value))
    elif isinstance(value, nn.Module):
        yield from _parts(value.state_dict(), depth + 1)
    elif depth > 32:
        return
    elif isinstance(value, Mapping | list | tuple):
        yield str(len(value))
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item, depth + 1)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _parts(attributes(value), depth + 1)


def attributes(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = [*(field.name for field in fields), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
