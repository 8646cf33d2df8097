"""The options of ``interp.compare``."""

from typing import Any

from interp.common.options import option
from interp.options.run import RunOptions


class CompareOptions(RunOptions):
    positional = ("entries",)
    unused = ("model", "dry_run")
    servers = True

    entries: Any = option(
        ...,
        "models, servers, results, or folders of saved results; models are asked what the first "
        "result was, or else the first model's suite",
        {"name": "entries", "nargs": "*", "metavar": "FIRST OTHER"},
        accepts="Iterable[PathLike | HookedModel | Result]",
    )
    as_seeds: bool = option(False, "take them as seeds of one design, and give its gap over seeds")
