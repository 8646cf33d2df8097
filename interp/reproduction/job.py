"""Running every experiment that the claims need, at each evaluation seed."""

from pathlib import Path

from interp.common.files import PathLike
from interp.common.options import takes
from interp.common.progress import progress_bar
from interp.reproduction.evidence import Evaluation
from interp.reproduction.family import CONTROL, FAMILY
from interp.reproduction.options import ReproduceOptions
from interp.reproduction.table import Reproduction
from interp.training.many import train_many


@takes(ReproduceOptions)
def reproduce_paper(given: ReproduceOptions) -> Reproduction:
    """Measure each claim of the paper on the family of small models. Ray is for retraining them."""
    folder, kind = given.folder, "retrained" if given.retrain else "bundled"
    models: dict[str, PathLike] = {name: name for name in FAMILY}
    if given.retrain and folder is not None:
        models = {name: folder / "models" / name for name in FAMILY}
        recipes = {Path(path): name for name, path in models.items()}
        train_many(recipes, given, given.device, given.progress)

    evidence, steps = [], given.repeats * (len(models) + 1)
    with progress_bar("reproduce", steps, "steps", given.progress) as bar:
        for repeat in range(given.repeats):
            saved = folder and folder / (f"{kind}-{repeat + 1}" if repeat else kind)
            evaluation = Evaluation(given.examples, given.seed + repeat, saved, given.device)
            profiles, swapped = {}, {}
            for name, model in models.items():
                profiles[name] = evaluation.profile(name, model)
                if name != CONTROL:
                    swapped[name] = evaluation.swapped(name, model)
                bar.update()
            evidence.append(evaluation.whole(models, profiles, swapped))
            bar.update()
    settings = given.model_dump(include={"examples", "seed", "repeats"})
    result = Reproduction(evidence, settings | {"retrained": given.retrain})
    if folder is not None:
        result.save(folder)
    return result
