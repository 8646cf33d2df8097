"""Running every experiment that the claims need."""

from pathlib import Path

from interp.common.files import PathLike
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate import find_specialists
from interp.experiments.cycle import cycle_gates
from interp.experiments.gates import analyse_gates
from interp.experiments.measure import measure_phases
from interp.experiments.theory import train_idealised
from interp.options.shared import ClusterOptions, Options, RunOptions
from interp.reproduction.evidence import Evidence
from interp.reproduction.family import CONTROL, FAMILY, MODULUS, REFERENCE
from interp.reproduction.table import Reproduction
from interp.training.many import train_many


def reproduce_paper(
    out: PathLike | None = None,
    *,
    retrain: bool = False,
    examples: int = 200,
    seed: int = 0,
    device: str | None = None,
    progress: bool = True,
    ray: str | bool = False,
    ray_workers: int | None = None,
    ray_gpus: float | None = None,
) -> Reproduction:
    """Measure each claim of the paper on the family of small models.

    Args:
        out: A folder for every result and for the table. A rerun does only what is missing.
        retrain: Train the family anew, into ``out``, and use that in place of the bundled one.
        examples: Examples per phase, and runs of the idealised model.
        seed: Decides the examples, not the models.
        device: By default CUDA if there is one, else the CPU.
        progress: Show progress bars on stderr.
        ray: Retrain on Ray, with ``ray_workers`` and ``ray_gpus``, as for ``measure_phases``.
    """
    shared: Options = {"examples": examples, "seed": seed, "device": device, "progress": progress}
    RunOptions.of(shared)
    cluster = ClusterOptions.parse(
        {"ray": ray, "ray_workers": ray_workers, "ray_gpus": ray_gpus}, ""
    )
    if ray and not retrain:
        raise InterpError("ray shares out the family's training, so it goes with retrain")
    folder = None if out is None else Path(out).expanduser()
    models: dict[str, PathLike] = {name: name for name in FAMILY}
    if retrain:
        if folder is None:
            raise InterpError("retrain needs a folder for the models: give out")
        models = {name: folder / "models" / name for name in FAMILY}
        train_many({Path(path): name for name, path in models.items()}, cluster, device, progress)

    def saved(name: str) -> Path | None:
        return None if folder is None else folder / ("retrained" if retrain else "bundled") / name

    def options(name: str, modulus: int | None = None) -> Options:
        return {**shared, "out": saved(name), "modulus": modulus}

    profiles = {}
    with progress_bar("family", len(models), "models", progress) as bar:
        for name, model in models.items():
            quiet: Options = {**options(f"measure-{name}", MODULUS), "progress": False}
            profiles[name] = measure_phases(model, **quiet)
            bar.update()
    reference = models[REFERENCE]
    start = Path(reference) / "step-0" if retrain else f"{reference}/step-0"
    spaced: Options = {**options("in-sequence", MODULUS), "padding": "in-sequence"}
    evidence = Evidence(
        profiles=profiles,
        in_sequence=measure_phases(reference, **spaced),
        specialization={
            name: find_specialists(models[name], **options(f"specialize-{name}"))
            for name in (REFERENCE, CONTROL)
        },
        gates_at_start=analyse_gates(start, knockouts=False, **options("gates-at-start")),
        gates=analyse_gates(reference, knockouts=False, **options("gates")),
        cycling=cycle_gates(reference, **options("cycle")),
        theory=train_idealised(runs=examples, seed=seed, out=saved("theory"), progress=progress),
    )
    result = Reproduction(evidence, {"examples": examples, "seed": seed, "retrained": retrain})
    if folder is not None:
        result.save(folder)
    return result
