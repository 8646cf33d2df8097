"""The options of ``interp.train``."""

from typing import Any

from interp.common.files import PathLike
from interp.options.base import option
from interp.options.shared import DIR, OutputOptions


class TrainOptions(OutputOptions):
    positional = ("recipe", "out")

    recipe: Any = option(..., "a preset's name, a TOML, JSON or YAML file, or a dictionary", None)
    out: PathLike = option(..., "the checkpoint folder; a rerun resumes", DIR | {"required": True})
    seed: int | None = option(None, "replaces the recipe's seed")
    text: Any = option(
        (),
        "files or folders to train on, in place of the recipe's",
        {"action": "append", "default": [], "metavar": "PATH"},
    )
    device: Any = option(None, "cpu, cuda, cuda:1 or mps", usual="cuda if there is one")
