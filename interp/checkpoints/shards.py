"""Where each tensor of a safetensors checkpoint lies on disk, and reading one at a time."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from huggingface_hub import parse_local_safetensors_file_metadata
from safetensors import SafetensorError, safe_open
from torch import Tensor

from interp.checkpoints.weights import WEIGHTS, shard_names
from interp.errors import InterpError

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E8M0": torch.float8_e8m0fnu,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
}


@dataclass(frozen=True)
class OnDisk:
    """One tensor. ``modified`` is its file's time stamp when the header was read."""

    path: Path
    modified: int
    dtype: str
    shape: tuple[int, ...]
    start: int
    nbytes: int

    def read(self, pinned: bool = False) -> Tensor:
        """A ``pinned`` tensor can be copied to a GPU while the host goes on."""
        data = torch.empty(self.nbytes, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        self.read_into(data.numpy().data, 0)
        return data.view(DTYPES[self.dtype]).view(self.shape)

    def read_rows(self, rows: Sequence[int]) -> Tensor:
        size = self.nbytes // self.shape[0]
        data = torch.empty(len(rows), size, dtype=torch.uint8, device="cpu")
        self._read((x.data, row * size) for x, row in zip(data.numpy(), rows, strict=True))
        return data.view(DTYPES[self.dtype]).view(len(rows), *self.shape[1:])

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self._read([(buffer, offset)])

    def _read(self, parts: Iterable[tuple[memoryview, int]]) -> None:
        whole = True
        try:
            with self.path.open("rb") as file:
                for buffer, offset in parts:
                    file.seek(self.start + offset)
                    whole &= file.readinto(buffer) == len(buffer)
                unchanged = os.fstat(file.fileno()).st_mtime_ns == self.modified
        except OSError as error:
            raise InterpError(f"cannot read {self.path}: {error.strerror}") from error
        if not whole or not unchanged:
            raise InterpError(f"{self.path} has changed since the model was loaded: load it again")

    def split(self, shape: tuple[int, ...]) -> list["OnDisk"]:
        """The consecutive tensors of this shape that it consists of."""
        size = math.prod(shape) * DTYPES[self.dtype].itemsize
        starts = range(self.start, self.start + self.nbytes, size)
        return [replace(self, shape=shape, start=start, nbytes=size) for start in starts]


def has_weights(folder: Path) -> bool:
    return any((folder / name).exists() for name in (WEIGHTS, f"{WEIGHTS}.index.json"))


def index_tensors(folder: Path) -> dict[str, OnDisk]:
    """Every tensor, from the headers alone. Raises if a shard is missing, truncated or damaged."""
    paths = [folder.absolute() / name for name in shard_names(folder)]
    if missing := [path.name for path in paths if not path.is_file()]:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InterpError(f"{folder} is missing {missing[0]}{more}: fetch the whole checkpoint")
    return {name: tensor for path in paths for name, tensor in header(path).items()}


def header(path: Path) -> dict[str, OnDisk]:
    try:
        with safe_open(path, framework="numpy"):  # This checks that the tensors fill the file.
            entries, stat = parse_local_safetensors_file_metadata(path).tensors, path.stat()
    except (SafetensorError, OSError) as error:
        raise InterpError(f"{path} is truncated or damaged ({error}): fetch it again") from None
    first = stat.st_size - max((entry.data_offsets[1] for entry in entries.values()), default=0)
    tensors = {}
    for name, entry in entries.items():
        (start, stop), shape = entry.data_offsets, tuple(entry.shape)
        tensors[name] = OnDisk(
            path, stat.st_mtime_ns, entry.dtype, shape, first + start, stop - start
        )
    return tensors
