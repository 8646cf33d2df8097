"""Opening a saved result."""

from pathlib import Path

from interp.common.files import PathLike
from interp.errors import InterpError
from interp.results.ablate import Ablation
from interp.results.attribute.direct import Contributions
from interp.results.attribute.gradient import Estimates
from interp.results.attribute.patch import Patching
from interp.results.attribute.stages import Stages
from interp.results.audit import Audit
from interp.results.base import Result
from interp.results.compare import SideBySide
from interp.results.cycle import Cycling
from interp.results.filler import FillerSweep
from interp.results.gates import Gates
from interp.results.manifest import Manifest
from interp.results.measure import Measurement
from interp.results.rebalance import Rebalancing
from interp.results.score import Scores
from interp.results.specialize import Specialization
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
