"""The options of ``interp.score``."""

from typing import Any

from interp.common.limits import MAX_MODULUS
from interp.common.options import option
from interp.options.shared import FileOptions, OutputOptions


class ScoreOptions(FileOptions, OutputOptions):
    positional = ("path",)
    unused = ("progress",)

    path: Any = option(
        ...,
        "a table with position or phase, correct or a numeric score, and perhaps total, example "
        "and model; in Python also a DataFrame",
        {"name": "path", "metavar": "FILE"},
        accepts="PathLike | DataFrame",
    )
    modulus: int | None = option(
        None,
        "the number of phases; a phase is a position modulo this",
        default_text="none, so positions are the phases, from 0 to 127",
        ge=2,
        le=MAX_MODULUS,
    )
