"""The result of ``interp.score``: profiles of outcomes that were measured elsewhere."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp.common.files import PathLike
from interp.common.limits import MAX_ROWS
from interp.common.units import ACCURACY
from interp.errors import InterpError
from interp.options.shared import RunOptions
from interp.readers.outcomes import read_outcomes
from interp.results.base import Block, Result, plain
from interp.results.manifest import Identity, Manifest
from interp.results.profiles import cautions, period_words, profile_lines, profile_summary
from interp.results.store import digest_counts
from interp.stats.profile import Profile, counted_profile

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_GROUPS = 128


def score_file(
    path: PathLike, *, modulus: int | None = None, out: PathLike | None = None
) -> "Scores":
    """The statistics and plot of ``measure_phases``, for results made elsewhere.

    Args:
        path: CSV, TSV or JSONL with ``position`` and ``correct``, and optionally ``total``,
            ``example`` and ``model``.
        modulus: Fold the positions by this. Without it they must be the groups themselves, from 0
            to at most 127.
        out: A folder for the rows and the figure.
    """
    RunOptions.of({"modulus": modulus})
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
    return Scores.compute(manifest, lambda _: rows, out, progress=False)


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


class Scores(Result):
    """A profile for each model of a file."""

    experiment = "score"
    layout = "counts"

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By model, each with ``value``, ``ci``, ``mean``, ``gap``, ``p_value`` and ``period``."""
        found = {}
        for number, name in enumerate(self.manifest.identity.model["names"]):
            rows = self.rows[self.rows.condition == str(number)]
            counts = np.zeros((2, rows.group.max() + 1, rows.phase.max() + 1))
            counts[:, rows.group, rows.phase] = rows[["correct", "total"]].to_numpy().T
            found[name] = counted_profile(*counts)
        return found

    def to_dict(self) -> dict[str, Any]:
        models = {
            name: {
                "accuracy": profile.value,
                "ci": profile.ci,
                **profile_summary(profile),
                "warnings": cautions(profile),
            }
            for name, profile in self.profiles.items()
        }
        return dict(plain({"models": models}))

    def to_xarray(self) -> "xr.Dataset":
        """``correct`` and ``total``, over model and phase."""
        names = self.manifest.identity.model["names"]
        rows = self.rows.assign(model=np.take(names, self.rows.condition.astype(int)))
        return rows.groupby(["model", "phase"])[["correct", "total"]].sum().to_xarray()

    def plot(self) -> "Figure":
        from interp.plots.profiles import Curve, panels_figure

        panels = {
            f"{name}\n{period_words(profile).lower()}": [
                Curve("accuracy", profile.value, profile.ci)
            ]
            for name, profile in self.profiles.items()
        }
        return panels_figure(panels, ACCURACY, {}, self.manifest.model_name)

    def _blocks(self) -> Sequence[Block]:
        blocks: list[Block] = []
        for name, profile in self.profiles.items():
            table = {
                "phase": range(len(profile.n)),
                "n": profile.n,
                "accuracy %": [*map(ACCURACY.number, profile.value)],
                "95% interval": [*map(ACCURACY.span, profile.ci)],
            }
            lines = profile_lines(profile, ACCURACY) + cautions(profile)
            heading = f"{name}: phase is the position mod {len(profile.n)}"
            blocks += [heading, pd.DataFrame(table), "\n".join(lines)]
        return blocks
