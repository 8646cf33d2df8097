"""Reading single tensors of a safetensors checkpoint, local or on the hub, by byte range."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import huggingface_hub
import numpy as np

from interp.checkpoints.hub import asking, refuse_gguf, snapshot
from interp.common.files import read_json
from interp.common.progress import progress_bar
from interp.errors import InterpError, brief
from interp.stats.resampling import Array

# The most that is read at once: a header or one tensor.
_MOST_BYTES = 100_000_000
_WEIGHTS = "model.safetensors"
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Checkpoint:
    def __init__(self, source: Path | str) -> None:
        self.source, self.folder = source, snapshot(source)

    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    def read(self, wanted: Callable[[str], bool], progress: bool) -> dict[str, Array]:
        """The tensors whose names are ``wanted``. Of other tensors, no byte is fetched."""
        files = [_WEIGHTS]
        if (index := self.folder / f"{_WEIGHTS}.index.json").exists():
            homes = read_json(index).get("weight_map", {})
            files = sorted({Path(file).name for name, file in homes.items() if wanted(name)})
        tensors: dict[str, Array] = {}
        with progress_bar("read", len(files), "files", progress) as bar, asking(str(self.source)):
            for name in files:
                try:
                    with self._open(name) as file:
                        tensors |= _tensors(file, wanted)
                except InterpError:
                    raise
                except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
                    refuse_gguf(self.source)
                    raise InterpError(
                        f"{name} of {self.source} is missing, truncated or damaged ({brief(error)})"
                    ) from None
                bar.update()
        return tensors

    def _open(self, name: str) -> IO[bytes]:
        if isinstance(self.source, str) and not (self.folder / name).exists():
            hub = huggingface_hub.HfFileSystem(skip_instance_cache=True)
            with suppress(FileNotFoundError):
                # With a cache, each read would fetch megabytes ahead.
                return hub.open(f"{self.source}@{self.folder.name}/{name}", cache_type="none")
        return (self.folder / name).open("rb")


def _tensors(file: IO[bytes], wanted: Callable[[str], bool]) -> dict[str, Array]:
    start, tensors = 8 + int.from_bytes(_range(file, 0, 8), "little"), {}
    for name, entry in json.loads(_range(file, 8, start)).items():
        if wanted(name):
            data = _range(file, *(start + at for at in entry["data_offsets"]))
            values = np.frombuffer(data, _DTYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":  # The upper half of an FP32.
                values = (values.astype("<u4") << 16).view("<f4")
            tensors[name] = values.astype(np.float64).reshape(entry["shape"])
    return tensors


def _range(file: IO[bytes], start: int, stop: int) -> bytes:
    file.seek(start)
    if not 0 < stop - start <= _MOST_BYTES or len(data := file.read(stop - start)) != stop - start:
        raise ValueError(f"bytes {start} to {stop} cannot be read")
    return data
