"""The result of ``interp.score``: profiles of outcomes that were measured elsewhere."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.units import ACCURACY, Units
from interp.results.base import Result
from interp.results.profiles import cautions, period_words, profile_lines, profile_summary
from interp.results.summary import Summary, Table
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
    _terms = ("Gap", "Period")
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
                are_phases = self.manifest.about.get("phases")
                profile = replace(profile, period_check="phases" if are_phases else "unconfirmed")
            found[name] = profile
        return found

    def _json(self) -> dict[str, Any]:
        models = {
            name: {
                "accuracy" if profile.proportion else "value": profile.value,
                "ci": profile.ci,
                **profile_summary(profile),
                "warnings": cautions(profile, profile.proportion),
            }
            for name, profile in self.profiles.items()
        }
        return {"models": models, "notes": self.manifest.notes}

    def to_xarray(self) -> "xr.Dataset":
        """The sums of ``correct`` or ``score``, and of ``total``, over model and phase."""
        names = self.manifest.identity.model["names"]
        rows = self.rows.assign(model=np.take(names, self.rows.condition.astype(int)))
        return rows.groupby(["model", "phase"])[[x for x in _SUMS if x in rows]].sum().to_xarray()

    def plot(self) -> "plots.Figure":
        panels = {
            f"{name}\n{period_words(profile).lower()}": [
                plots.Curve(self._units.name, profile.value, profile.ci)
            ]
            for name, profile in self.profiles.items()
        }
        return plots.panels_figure(panels, self._units, {}, self.manifest.model_name)

    @cached_property
    def _units(self) -> Units:
        if "correct" in self.rows:
            return ACCURACY
        gap = max(profile.null_gap for profile in self.profiles.values()) or 1
        return Units("score", "score", "units", "units", finer=max(0, int(-np.log10(gap))))

    def _summary(self) -> Summary:
        tables = []
        for name, profile in self.profiles.items():
            table = {
                "phase": range(len(profile.n)),
                "n": profile.n,
                "accuracy %" if profile.proportion else "score": [
                    *map(self._units.number, profile.value)
                ],
                "95% interval": [*map(self._units.span, profile.ci)],
            }
            lines = profile_lines(profile, self._units) + cautions(profile, profile.proportion)
            heading = f"{name}: phase is the position mod {len(profile.n)}"
            tables.append(Table(table, heading, lines))
        return Summary(self.manifest.notes, tables)
