"""Opening a saved result."""

from pathlib import Path

from interp.errors import InterpError
from interp.files import PathLike
from interp.results.ablation import Ablation
from interp.results.base import Result
from interp.results.manifest import Manifest
from interp.results.measurement import Measurement
from interp.results.store import read_rows

_KINDS: tuple[type[Result], ...] = (Measurement, Ablation)


def load_result(folder: PathLike) -> Result:
    """Open a folder written by ``--out`` or ``.save()``. This does not import torch."""
    path = Path(folder).expanduser()
    manifest = Manifest.read(path)
    for kind in _KINDS:
        if kind.experiment == manifest.identity.experiment:
            return kind(manifest, read_rows(path, manifest))
    raise InterpError(
        f"{path} holds a {manifest.identity.experiment!r} result, which this release does not "
        "know: upgrade phase-interp"
    )
