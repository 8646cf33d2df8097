"""Reading single tensors of a safetensors checkpoint, local or on the hub, by byte range."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from interp.checkpoints.hub import asking, cached_file, refuse_gguf
from interp.checkpoints.locate import at_revision, revision_of
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.stats.resampling import Array

# The most that is read at once: a header, an index or one tensor.
_MOST_BYTES = 100_000_000
_WEIGHTS = "model.safetensors"
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Checkpoint:
    def __init__(self, source: Path | str) -> None:
        self.source = source

    def config(self) -> dict[str, Any]:
        config = self._json("config.json")
        if config is None:
            refuse_gguf(self.source)
            raise InterpError(
                f"{self.source} has no config.json: give a checkpoint folder, or a hub id that is "
                "within reach or in the hub's cache"
            )
        return config

    def read(self, wanted: Callable[[str], bool], progress: bool) -> dict[str, Array]:
        """The tensors whose names are ``wanted``. Of other tensors, no byte is fetched."""
        index = self._json(f"{_WEIGHTS}.index.json")
        files = [_WEIGHTS]
        if index is not None:
            homes = index.get("weight_map", {})
            files = sorted({Path(file).name for name, file in homes.items() if wanted(name)})
        tensors: dict[str, Array] = {}
        with progress_bar("read", len(files), "files", progress) as bar:
            for file in files:
                try:
                    tensors |= self._tensors(file, wanted)
                except InterpError:
                    raise
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    raise InterpError(f"{file} of {self.source} is damaged ({error!r})") from None
                bar.update()
        return tensors

    def _tensors(self, file: str, wanted: Callable[[str], bool]) -> dict[str, Array]:
        start = 8 + int.from_bytes(self._range(file, 0, 8), "little")
        tensors = {}
        for name, entry in json.loads(self._range(file, 8, start)).items():
            if wanted(name):
                data = self._range(file, *(start + at for at in entry["data_offsets"]))
                values = np.frombuffer(data, _DTYPES[entry["dtype"]])
                if entry["dtype"] == "BF16":  # The upper half of an FP32.
                    values = (values.astype("<u4") << 16).view("<f4")
                tensors[name] = values.astype(np.float64).reshape(entry["shape"])
        return tensors

    def _json(self, file: str) -> dict[str, Any] | None:
        data = self._fetch(file, 0, _MOST_BYTES)
        try:
            return None if data is None else dict(json.loads(data))
        except (ValueError, TypeError):
            raise InterpError(f"{file} of {self.source} is not a JSON object") from None

    def _range(self, file: str, start: int, stop: int) -> bytes:
        data = self._fetch(file, start, stop) if 0 < stop - start <= _MOST_BYTES else b""
        if data is None or len(data) != stop - start:
            refuse_gguf(self.source)
            raise InterpError(f"{file} of {self.source} is missing, truncated or damaged")
        return data

    def _fetch(self, file: str, start: int, stop: int) -> bytes | None:
        """Up to these bytes of a file; ``None`` if there is no such file."""
        if (path := cached_file(self.source, file)) is None:
            is_remote = isinstance(self.source, str) and not huggingface_hub.is_offline_mode()
            return (
                _from_hub(str(self.source), revision_of(self.source), file, start, stop)
                if is_remote
                else None
            )
        with path.open("rb") as opened:
            opened.seek(start)
            return opened.read(stop - start)


def _from_hub(
    repository: str, revision: str | None, file: str, start: int, stop: int
) -> bytes | None:
    headers = build_hf_headers() | {
        "Range": f"bytes={start}-{stop - 1}",
        "Accept-Encoding": "identity",
    }
    url, data = huggingface_hub.hf_hub_url(repository, file, revision=revision), bytearray()
    how: dict[str, Any] = {"headers": headers, "follow_redirects": True, "timeout": 60}
    with (
        asking(at_revision(repository, revision)),
        huggingface_hub.get_session().stream("GET", url, **how) as reply,
    ):
        status = reply.status_code
        if status == 404 and reply.headers.get("X-Error-Code", "EntryNotFound") == "EntryNotFound":
            return None
        hf_raise_for_status(reply)
        if status != 206 and start:
            raise InterpError(
                f"the Hugging Face hub answered {status} to a range of {repository}/{file}: "
                "download the checkpoint and give its folder"
            )
        # A server that ignores the range would send the whole shard, so stop reading.
        for chunk in reply.iter_bytes():
            data += chunk
            if len(data) >= stop - start:
                break
    return bytes(data[: stop - start])
