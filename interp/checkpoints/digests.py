"""A digest of every byte of a checkpoint's files. Each is read once, and its digest remembered."""

import hashlib
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from interp.common.files import replacing
from interp.common.progress import progress_bar
from interp.errors import InterpError

# A smaller file is hashed in a moment, and its time stamps may not tell two quick writes apart.
_REMEMBERED_FROM = 1 << 26


def digest_files(paths: Iterable[Path], salt: str) -> str:
    files, digests = sorted(set(paths)), [salt]
    with ThreadPoolExecutor(4) as pool, progress_bar("hash", len(files), "files", True) as bar:
        for digest in pool.map(_digest, files):
            digests.append(digest)
            bar.update()
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def _digest(path: Path) -> str:
    # The hub's cache links a file to its SHA-256, which may be a link to a store in turn.
    blob = path.readlink() if path.is_symlink() else path
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name
    if blob != path:
        return _digest(path.parent / blob)
    path = path.resolve()
    if (stat := path.stat()).st_size < _REMEMBERED_FROM:
        return _read(path)
    state = f"{path} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    note = cache / "phase-interp" / "digests" / hashlib.sha256(state.encode()).hexdigest()
    if note.is_file():
        return note.read_text()
    digest = _read(path)
    with suppress(InterpError), replacing(note) as scratch:
        scratch.write_text(digest)
    return digest


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
