"""Opening a saved result."""

from pathlib import Path

from interp.common.files import PathLike
from interp.errors import InterpError
from interp.results.audit import Audit
from interp.results.base import Result
from interp.results.comparison import Ablation, Patching
from interp.results.contributions import Contributions
from interp.results.cycling import Cycling
from interp.results.estimates import Estimates
from interp.results.filler import FillerSweep
from interp.results.gating import Gates
from interp.results.manifest import Manifest
from interp.results.measurement import Measurement
from interp.results.rebalancing import Rebalancing
from interp.results.scores import Scores
from interp.results.side_by_side import SideBySide
from interp.results.specialization import Specialization
from interp.results.stages import Stages
from interp.results.store import read_rows
from interp.results.theory import Descent

KINDS: tuple[type[Result], ...] = (
    Measurement,
    Ablation,
    Specialization,
    Gates,
    Cycling,
    Contributions,
    Patching,
    Estimates,
    Stages,
    Descent,
    Audit,
    FillerSweep,
    Scores,
    SideBySide,
    Rebalancing,
)


def load_result(folder: PathLike) -> Result:
    """Open a folder written by ``--out`` or ``.save()``. This does not import torch."""
    path = Path(folder).expanduser()
    manifest = Manifest.read(path)
    for kind in KINDS:
        if kind.experiment == manifest.identity.experiment:
            result = kind(manifest, read_rows(path, manifest))
            result.parts = {name: load_result(path / name) for name in manifest.parts}
            return result
    raise InterpError(
        f"{path} holds a {manifest.identity.experiment!r} result, which this release does not "
        "know: upgrade phase-interp"
    )
