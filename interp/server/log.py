"""Replies on disk, a line each, so that no request is paid for twice."""

import hashlib
import json
import threading
from pathlib import Path
from typing import Any

from interp.common.files import require_known_version
from interp.errors import InterpError

FORMAT_VERSION = 1
_START = b'{"format_version": '


class ReplyLog:
    """Values by the hash of their request. With no ``path``, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._lock = path, threading.Lock()
        self._saved: dict[str, Any] = {}
        if path is None or not path.is_file():
            return
        with path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                self._read(line, f"{path}, line {number}")

    def _read(self, line: bytes, place: str) -> None:
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            # A line that a crash cut short is simply asked for again.
            if _START.startswith(line.rstrip(b"\0\r\n")[: len(_START)]):
                return
            entry = None
        if not isinstance(entry, dict) or not isinstance(entry.get("format_version"), int):
            raise InterpError(f"{place} is not a saved reply: choose another folder")
        require_known_version(place, entry["format_version"], FORMAT_VERSION)
        self._saved[str(entry.get("request"))] = entry.get("reply")

    def get(self, request: Any) -> Any:
        # A long prompt is slow to hash.
        return None if self.is_empty else self._saved.get(digest(request))

    @property
    def is_empty(self) -> bool:
        return not self._saved

    def put(self, request: Any, reply: Any) -> None:
        if self.path is None:
            return
        key = digest(request)
        entry = {"format_version": FORMAT_VERSION, "request": key, "reply": reply}
        try:
            with self._lock, self.path.open("ab+") as file:
                file.seek(max(0, file.tell() - 1))
                torn = file.read(1) not in (b"", b"\n")
                file.write((b"\n" if torn else b"") + json.dumps(entry).encode() + b"\n")
        except OSError as error:
            raise InterpError(f"cannot write {self.path}: {error.strerror}") from None
        self._saved[key] = reply


def digest(request: Any) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]
