"""Opening a saved result."""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

from interp import results
from interp.common.files import PathLike
from interp.errors import InterpError
from interp.results.base import Result
from interp.results.manifest import Manifest
from interp.results.store import read_rows


def result_kinds() -> dict[str, type[Result]]:
    """Every class in ``interp.results`` that names an ``experiment``, by that name."""
    found = pkgutil.walk_packages(results.__path__, f"{results.__name__}.")
    members = (inspect.getmembers(import_module(each.name), inspect.isclass) for each in found)
    classes = {kind for each in members for _, kind in each if issubclass(kind, Result)}
    return {kind.experiment: kind for kind in classes if "experiment" in vars(kind)}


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
