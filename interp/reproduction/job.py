"""Running every experiment that the claims need."""

from pathlib import Path
from typing import Any, cast

from interp.common.files import PathLike
from interp.common.progress import progress_bar
from interp.experiments.cycle import cycle_gates
from interp.experiments.gates import analyse_gates
from interp.experiments.measure import measure_phases
from interp.experiments.specialize import find_specialists
from interp.experiments.theory import train_idealised
from interp.options.base import takes
from interp.options.reproduce import ReproduceOptions
from interp.reproduction.evidence import Evidence
from interp.reproduction.family import CONTROL, FAMILY, MODULUS, REFERENCE
from interp.reproduction.table import Reproduction
from interp.results.cycle import Cycling
from interp.training.many import train_many


@takes(ReproduceOptions)
def reproduce_paper(given: ReproduceOptions) -> Reproduction:
    """Measure each claim of the paper on the family of small models. Ray is for retraining them."""
    examples, seed, retrain, progress = given.examples, given.seed, given.retrain, given.progress
    shared = given.model_dump(include={"examples", "seed", "device", "progress"})
    folder = given.folder
    models: dict[str, PathLike] = {name: name for name in FAMILY}
    if retrain and folder is not None:
        models = {name: folder / "models" / name for name in FAMILY}
        train_many(
            {Path(path): name for name, path in models.items()}, given, given.device, progress
        )

    def saved(name: str) -> Path | None:
        return None if folder is None else folder / ("retrained" if retrain else "bundled") / name

    def options(name: str, modulus: int | None = None) -> dict[str, Any]:
        return {**shared, "out": saved(name), "modulus": modulus}

    profiles = {}
    with progress_bar("family", len(models), "models", progress) as bar:
        for name, model in models.items():
            quiet = {**options(f"measure-{name}", MODULUS), "progress": False}
            profiles[name] = measure_phases(model, **quiet)
            bar.update()
    reference = models[REFERENCE]
    start = Path(reference) / "step-0" if retrain else f"{reference}/step-0"
    spaced = {**options("in-sequence", MODULUS), "padding": "in-sequence"}
    evidence = Evidence(
        profiles=profiles,
        in_sequence=measure_phases(reference, **spaced),
        specialization={
            name: find_specialists(models[name], **options(f"specialize-{name}"))
            for name in (REFERENCE, CONTROL)
        },
        gates_at_start=analyse_gates(start, knockouts=False, **options("gates-at-start")),
        gates=analyse_gates(reference, knockouts=False, **options("gates")),
        cycling=cast(Cycling, cycle_gates(reference, **options("cycle"))),
        theory=train_idealised(runs=examples, seed=seed, out=saved("theory"), progress=progress),
    )
    result = Reproduction(evidence, {"examples": examples, "seed": seed, "retrained": retrain})
    if folder is not None:
        result.save(folder)
    return result
