"""The result of ``interp.score``: profiles of outcomes that were measured elsewhere."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.units import ACCURACY, Units
from interp.plots.data import Curve, Frame
from interp.results.base import Result
from interp.results.measure import cautions, listed_profile, period_words, profile_lines
from interp.results.summary import Table, cells
from interp.stats.profile import Profile, counted_profile

if TYPE_CHECKING:
    import xarray as xr

_SUMS = ["correct", "score", "total"]


def profile_of(rows: pd.DataFrame) -> Profile:
    """From one model's counts by group and phase."""
    counts = np.zeros((2, rows.group.max() + 1, rows.phase.max() + 1))
    counts[:, rows.group, rows.phase] = rows.filter(_SUMS).to_numpy().T
    return counted_profile(counts[0], counts[1], proportion="correct" in rows)


class Scores(Result):
    """A profile for each model of a file."""

    experiment = "score"
    layout = "counts"

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By model, each with ``value``, ``ci``, ``mean``, ``gap``, ``p_value`` and ``period``."""
        found, periods = {}, self.manifest.periods
        for number, name in enumerate(self.manifest.identity.model["names"]):
            profile = profile_of(self.rows[self.rows.condition == str(number)])
            if str(number) in periods:
                profile = replace(profile, period=periods[str(number)], period_check="trend")
            elif profile.period is not None:
                are_phases = self._about.get("phases")
                profile = replace(profile, period_check="phases" if are_phases else "unconfirmed")
            found[name] = profile
        return found

    def _json(self) -> dict[str, Any]:
        models = {
            name: listed_profile(profile) | {"warnings": cautions(profile)}
            for name, profile in self.profiles.items()
        }
        return {"models": models, "notes": self.manifest.notes}

    def to_xarray(self) -> "xr.Dataset":
        """The sums of ``correct`` or ``score``, and of ``total``, over model and phase."""
        names = self.manifest.identity.model["names"]
        rows = self.rows.assign(model=np.take(names, self.rows.condition.astype(int)))
        return rows.groupby(["model", "phase"])[[x for x in _SUMS if x in rows]].sum().to_xarray()

    def plot(self) -> "plots.Figure":
        units, panels = self._units, []
        for name, profile in self.profiles.items():
            title = f"{name}\n{period_words(profile).lower()}"
            panels.append(([Curve.of(units.name, profile)], Frame(units, (), title)))
        return plots.panels_figure(panels, self.manifest.model_name)

    @cached_property
    def _units(self) -> Units:
        if "correct" in self.rows:
            return ACCURACY
        gap = max(profile.null_gap for profile in self.profiles.values()) or 1
        return Units("score", "score", "units", "units", finer=max(0, int(-np.log10(gap))))

    def _heading(self) -> list[str]:
        return self.manifest.notes

    def _tables(self) -> list[Table]:
        units, tables = self._units, []
        for name, profile in self.profiles.items():
            table = {
                "phase": range(len(profile.n)),
                "n": profile.n,
                "accuracy %" if profile.proportion else "score": cells(profile.value, units),
                "95% interval": cells(profile.ci, units),
            }
            lines = profile_lines(profile, units) + cautions(profile)
            heading = f"{name}: phase is the position mod {len(profile.n)}"
            tables.append(Table(table, heading, lines))
        return tables
