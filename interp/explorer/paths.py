"""Checks of the paths that a report reads and writes. This loads nothing slow."""

import os
from pathlib import Path

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.errors import InterpError

# How page.html starts, which tells an earlier page from any other file.
_SIGNATURE = b'<meta name="generator" content="phase-interp report">'
_START = 512


def source(folder: PathLike) -> Path:
    path = Path(folder).expanduser()
    if not os.path.isdir(path):
        raise InterpError(f"{path} is not a folder: give one that was used as {spelled('out')}")
    return path


def destination(out: PathLike) -> Path:
    """``out``, if nothing is there or an earlier page is."""
    path = Path(out).expanduser()
    try:
        if path.is_dir():
            raise InterpError(f"{path} is a folder: name a file, such as {path / 'page.html'}")
        if path.exists() and not _is_page(path):
            raise InterpError(f"{path} exists and is not a report: delete it, or choose another")
    except OSError as error:
        raise InterpError(f"cannot write {path}: {error.strerror or error}") from error
    return path


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(_START)
