"""The result of ``interp.score``: profiles of outcomes that were measured elsewhere."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.units import ACCURACY
from interp.results.base import Result
from interp.results.profiles import cautions, period_words, profile_lines, profile_summary
from interp.results.summary import Summary, Table
from interp.stats.profile import Profile, counted_profile

if TYPE_CHECKING:
    import xarray as xr


def profile_of(rows: pd.DataFrame) -> Profile:
    """From one model's counts by group and phase."""
    counts = np.zeros((2, rows.group.max() + 1, rows.phase.max() + 1))
    counts[:, rows.group, rows.phase] = rows[["correct", "total"]].to_numpy().T
    return counted_profile(*counts)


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
                profile = replace(profile, period_check="unconfirmed")
            found[name] = profile
        return found

    def _json(self) -> dict[str, Any]:
        models = {
            name: {
                "accuracy": profile.value,
                "ci": profile.ci,
                **profile_summary(profile),
                "warnings": cautions(profile),
            }
            for name, profile in self.profiles.items()
        }
        return {"models": models, "notes": self.manifest.notes}

    def to_xarray(self) -> "xr.Dataset":
        """``correct`` and ``total``, over model and phase."""
        names = self.manifest.identity.model["names"]
        rows = self.rows.assign(model=np.take(names, self.rows.condition.astype(int)))
        return rows.groupby(["model", "phase"])[["correct", "total"]].sum().to_xarray()

    def plot(self) -> "plots.Figure":
        panels = {
            f"{name}\n{period_words(profile).lower()}": [
                plots.Curve("accuracy", profile.value, profile.ci)
            ]
            for name, profile in self.profiles.items()
        }
        return plots.panels_figure(panels, ACCURACY, {}, self.manifest.model_name)

    def _summary(self) -> Summary:
        tables = []
        for name, profile in self.profiles.items():
            table = {
                "phase": range(len(profile.n)),
                "n": profile.n,
                "accuracy %": [*map(ACCURACY.number, profile.value)],
                "95% interval": [*map(ACCURACY.span, profile.ci)],
            }
            lines = profile_lines(profile, ACCURACY) + cautions(profile)
            heading = f"{name}: phase is the position mod {len(profile.n)}"
            tables.append(Table(table, heading, lines))
        return Summary(self.manifest.notes, tables)
