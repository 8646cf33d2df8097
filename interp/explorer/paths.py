"""The check of a path that a report reads. This loads nothing slow."""

import os
from pathlib import Path

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.errors import InterpError


def source(folder: PathLike) -> Path:
    path = Path(folder).expanduser()
    if not os.path.isdir(path):
        raise InterpError(f"{path} is not a folder: give one that was used as {spelled('out')}")
    return path
