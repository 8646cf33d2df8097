"""Scoring outcomes that were measured elsewhere."""

from pathlib import Path

import pandas as pd

from interp.common.limits import MAX_ROWS
from interp.errors import InterpError
from interp.options.base import takes
from interp.options.score import ScoreOptions
from interp.readers.outcomes import read_outcomes
from interp.results.manifest import Identity, Manifest
from interp.results.score import Scores
from interp.results.store import digest_counts

_MOST_GROUPS = 128


@takes(ScoreOptions)
def score_file(options: ScoreOptions) -> Scores:
    """The statistics and plot of ``measure_phases``, for results made elsewhere."""
    path, modulus = options.path, options.modulus
    outcomes = read_outcomes(path)
    names = list(outcomes.model.cat.categories)
    folded = [
        _fold(f"{path}: model {name}" if len(names) > 1 else str(path), rows, modulus)
        for name, rows in outcomes.groupby("model", observed=True)
    ]
    rows = pd.concat(folded, keys=map(str, range(len(names))), names=["condition"])
    rows = rows.reset_index("condition").reset_index(drop=True).assign(example=0)
    digest = digest_counts(rows)
    identity = Identity(
        experiment=Scores.experiment,
        model={"names": names},
        task={"name": "elsewhere", "modulus": int(rows.phase.max()) + 1, "rows": digest},
        conditions=tuple(map(str, range(len(names)))),
        shard_size=1,
        layout=Scores.layout,
    )
    manifest = Manifest(identity=identity, examples=1, model_name=Path(path).name)
    result = Scores(manifest, rows)
    if options.folder is not None:
        result.save(options.folder)
    return result


def _fold(source: str, rows: pd.DataFrame, modulus: int | None) -> pd.DataFrame:
    """Counts for each group of paired prompts and each phase."""
    least, most = int(rows.position.min()), int(rows.position.max())
    if modulus is None and (least or not 0 < most < _MOST_GROUPS):
        raise InterpError(
            f"{source}: positions run from {least} to {most}, so they are not groups 0, 1, ... "
            f"up to {_MOST_GROUPS - 1}: give --modulus, such as 8, to fold them"
        )
    modulus = modulus or most + 1
    phase = (rows.position % modulus).rename("phase")
    if empty := sorted(set(range(modulus)) - set(phase[rows.total > 0].unique())):
        raise InterpError(
            f"{source}: no prompt has position {empty[0]} mod {modulus}: "
            "give a --modulus at which every phase has some"
        )
    # Prompts that pair with none at another phase make one group for each phase.
    by_example = phase.groupby(rows.example)
    paired = (rows.example >= 0) & (by_example.transform("min") < by_example.transform("max"))
    group = pd.Series(pd.factorize(rows.example.where(paired, -1 - phase))[0], rows.index)
    if (int(group.max()) + 1) * modulus > MAX_ROWS:
        raise InterpError(f"{source}: examples times phases pass the limit of {MAX_ROWS:,}")
    return rows.groupby([group.rename("group"), phase])[["correct", "total"]].sum().reset_index()
