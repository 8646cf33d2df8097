"""Opening a saved result."""

import inspect
from functools import cache
from importlib import import_module
from pathlib import Path

from interp.common.files import PathLike
from interp.errors import InterpError
from interp.results.base import Result
from interp.results.manifest import Manifest
from interp.results.measure import Measurement
from interp.results.store import read_rows

_PACKAGE = Path(__file__).parents[1]


@cache
def result_kinds() -> dict[str, type[Result]]:
    """The classes of every experiment's ``result.py``, by their ``experiment`` names."""
    kinds: dict[str, type[Result]] = {Measurement.experiment: Measurement}
    for path in sorted(_PACKAGE.glob("experiments/**/result.py")):
        folder = ".".join(path.parent.relative_to(_PACKAGE).parts)
        module = import_module(f"interp.{folder}.result")
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if issubclass(kind, Result) and "experiment" in vars(kind):
                kinds[kind.experiment] = kind
    return kinds


def load_result(folder: PathLike) -> Result:
    """Open a folder written by ``--out`` or ``.save()``. This does not import torch."""
    path = Path(folder).expanduser()
    manifest = Manifest.read(path)
    if (kind := result_kinds().get(manifest.identity.experiment)) is None:
        raise InterpError(
            f"{path} holds a {manifest.identity.experiment!r} result, which this release does not "
            "know: upgrade phase-interp"
        )
    result = kind(manifest, read_rows(path, manifest))
    result.parts = {name: load_result(path / name) for name in manifest.parts}
    return result
