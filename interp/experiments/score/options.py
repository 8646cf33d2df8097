"""The options of ``interp.score``."""

from interp.common.files import PathLike
from interp.common.limits import MAX_MODULUS
from interp.common.options import option
from interp.options.shared import FileOptions, OutputOptions


class ScoreOptions(FileOptions, OutputOptions):
    positional = ("path",)
    unused = ("progress",)

    path: PathLike = option(
        ...,
        "a table with position or phase, and correct, and perhaps total, example and model",
        {"name": "path", "metavar": "FILE"},
    )
    modulus: int | None = option(
        None,
        "fold positions by this",
        default_text="they are groups, 0 to 127",
        ge=2,
        le=MAX_MODULUS,
    )
