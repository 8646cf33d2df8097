"""The options of ``interp.notebooks``."""

from interp.common.files import PathLike
from interp.common.options import Options, option


class NotebookOptions(Options):
    positional = ("folder",)

    folder: PathLike = option(
        ..., "where they go; no file there is replaced", {"name": "folder", "metavar": "DIR"}
    )
