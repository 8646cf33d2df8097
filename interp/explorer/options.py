"""The options of ``interp.report``."""

import os
from pathlib import Path
from typing import Any

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.options import Options, option
from interp.errors import InterpError


class ReportOptions(Options):
    positional = ("results", "out")

    results: Any = option(
        ...,
        "results, their folders, or folders with saved results below them",
        {"name": "results", "nargs": "+", "metavar": "DIR"},
        accepts="PathLike | Result | Iterable[PathLike | Result]",
    )
    out: PathLike | None = option(
        None,
        "a file for the page; only an earlier page is replaced",
        {"required": True, "metavar": "FILE"},
    )


def source(folder: PathLike) -> Path:
    path = Path(folder).expanduser()
    if not os.path.isdir(path):
        raise InterpError(f"{path} is not a folder: give one that was used as {spelled('out')}")
    return path
