"""Replies on disk, a line each, so that no request is paid for twice."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.errors import InterpError

FORMAT_VERSION = 1


class ReplyLog:
    """Values by the hash of their request. With no ``path``, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._lock = path, threading.Lock()
        self._saved: dict[str, Any] = {}
        if path is None or not path.is_file():
            return
        with path.open("rb") as lines:
            for line in lines:
                # A line that a crash cut short is simply asked for again.
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if entry["format_version"] == FORMAT_VERSION:
                        self._saved[entry["request"]] = entry["reply"]

    def get(self, request: Any) -> Any:
        return self._saved.get(_digest(request))

    def put(self, request: Any, reply: Any) -> None:
        if self.path is None:
            return
        digest = _digest(request)
        entry = {"format_version": FORMAT_VERSION, "request": digest, "reply": reply}
        try:
            with self._lock, self.path.open("ab+") as file:
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + json.dumps(entry).encode() + b"\n")
        except OSError as error:
            raise InterpError(f"cannot write {self.path}: {error.strerror}") from None
        self._saved[digest] = reply


def _digest(request: Any) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]
