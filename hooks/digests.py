"""Telling weights and interventions apart by their values."""

import dataclasses
import dis
import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from enum import Enum
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from interp.common.progress import progress_bar

# Results of format 1 sampled a tensor of twice this many values, at an even step.
_SAMPLE = 1 << 18
_CHUNK = 1 << 22
_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, Enum, PurePath)
_PLAIN_TOO = (torch.dtype, torch.device, np.generic)


def digest_tensors(
    tensors: Mapping[str, Tensor], sampled: bool = False, owner: nn.Module | None = None
) -> str:
    """A SHA-256 over each tensor's name, shape, dtype and values, or for format 1 a sample of them.

    Weights that ``owner`` has offloaded are fetched.
    """
    digest = hashlib.sha256()
    bar = progress_bar("hash", len(tensors), "tensors", shown=True)
    with bar, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, tensor in sorted(tensors.items()):
            digest.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
            if tensor.is_meta and not sampled and hasattr(owner, "hf_device_map"):
                tensor = _offloaded(owner, name)
            values = tensor.detach().flatten()[: 0 if tensor.is_meta else None]
            if sampled or len(values) < 2 * _SAMPLE:
                # An odd step, or the sample would come from a few columns only.
                digest.update(_bytes(values[:: len(values) // _SAMPLE | 1]))
            else:
                hashes = pool.map(
                    lambda x: hashlib.sha256(_bytes(x)).digest(), values.split(_CHUNK)
                )
                digest.update(b"".join(hashes))
            bar.update()
    return digest.hexdigest()


def fingerprint(output: Tensor) -> str:
    """Tells apart what two pieces of code compute. It is coarse, so that rounding seldom counts."""
    values = output.detach().float().cpu().flatten()
    return f"{values.norm():.4g} {(values * torch.arange(len(values)).cos()).abs().sum():.4g}"


def _bytes(values: Tensor) -> Any:
    return values.cpu().contiguous().view(torch.uint8).numpy().data if len(values) else b""


def _offloaded(network: Any, name: str) -> Tensor:
    from accelerate.utils import align_module_device

    scope, _, leaf = name.rpartition(".")
    module = network.get_submodule(scope)
    with align_module_device(module) if hasattr(module, "_hf_hook") else nullcontext():
        return getattr(module, leaf)


class NotAValue(Exception):
    """Nothing says what this object would do."""


def is_plain(value: Any) -> bool:
    """Whether its ``repr`` shows all of it."""
    if isinstance(value, dict):
        return is_plain([*value.items()])
    return all(map(is_plain, value)) if type(value) in (list, tuple) else isinstance(value, _PLAIN)


def digest_value(value: Any) -> str:
    """Of numbers, text, arrays and tensors, however they are nested."""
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
    elif depth > 32:
        raise NotAValue
    elif isinstance(value, Mapping | list | tuple):
        yield str(len(value))
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(item, depth + 1)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _parts(attributes(value), depth + 1)
    else:
        raise NotAValue


def attributes(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = [*(field.name for field in fields), *getattr(value, "__slots__", ())]
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def outer_values(kind: type) -> dict[str, Any]:
    """The data that a user's class holds, or that its methods read from the scopes around it."""
    found = {}
    for base in (
        each
        for each in kind.__mro__
        if not each.__module__.startswith(("interp.", "abc", "builtins"))
    ):
        fields = getattr(base, "__dataclass_fields__", {})
        for name, member in vars(base).items():
            if name.startswith(("__", "_abc")) or name in fields:
                continue
            if (code := getattr(member, "__code__", None)) is None:
                found[name] = member
                continue
            cells = zip(code.co_freevars, member.__closure__ or (), strict=True)
            found |= {key: cell.cell_contents for key, cell in cells}
            found |= {
                key: member.__globals__[key] for key in _names(code) & member.__globals__.keys()
            }
    data = (*_PLAIN, Tensor, np.ndarray, Mapping, list, tuple, nn.Module)
    return {name: found[name] for name in sorted(found) if isinstance(found[name], data)}


def _names(code: CodeType) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return own.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
