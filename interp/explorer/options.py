"""The options of ``interp.report``."""

from typing import Any

from interp.common.files import PathLike
from interp.common.options import Options, option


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
