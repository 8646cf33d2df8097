"""The result of ``interp.compare``."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.errors import InterpError
from interp.results.base import Result
from interp.results.profiles import profile_summary
from interp.results.summary import Summary, Table
from interp.stats.contrast import SUMMARIES, contrasts
from interp.stats.profile import Profile
from interp.stats.resampling import Array
from interp.stats.seeds import over_seeds


class SideBySide(Result):
    """Profiles on the same examples, and how each differs from the first."""

    experiment = "compare"
    _terms = ("Gap", "Period")

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By name, each with ``value``, ``ci``, ``mean``, ``gap``, ``p_value`` and ``period``."""
        tables = self._tables.swapaxes(0, 1)
        return {name: self._profile(str(i), tables[i]) for i, name in enumerate(self._names)}

    @cached_property
    def design(self) -> dict[str, Any] | None:
        """With ``as_seeds``: the seeds' average ``mean``, ``worst``, ``gap`` and ``null_gap``. The
        first three have an interval over seeds, such as ``gap_ci``."""
        if not self.manifest.identity.settings.get("as_seeds"):
            return None
        chance = [profile.null_gap for profile in self.profiles.values()]
        design: dict[str, Any] = {"seeds": len(chance)}
        means, spans = over_seeds(self._tables, self._units.proportion)
        for name, mean, span in zip(SUMMARIES, means, spans, strict=True):
            design |= {name: float(mean), f"{name}_ci": span}
        return design | {"null_gap": float(np.mean(chance))}

    def _json(self) -> dict[str, Any]:
        change, change_ci = contrasts(self._tables, self._units.proportion)
        models = {
            name: {
                "accuracy" if self._units.proportion else "value": profile.value,
                "ci": profile.ci,
                **profile_summary(profile),
                "cache_per_token": self.manifest.identity.settings["cache"][i],
                "change": dict(zip(SUMMARIES, change[i], strict=True)),
                "change_ci": dict(zip(SUMMARIES, change_ci[i], strict=True)),
            }
            for i, (name, profile) in enumerate(self.profiles.items())
        }
        summary = {"baseline": self._names[0], "metric": self.manifest.metric, "models": models}
        return summary | {"design": self.design, "notes": self.manifest.notes}

    def plot(self) -> "plots.Figure":
        curves = [plots.Curve(name, each.value, each.ci) for name, each in self.profiles.items()]
        title = f"The same {self.manifest.examples} examples at each phase"
        if (design := self.design) is not None:
            from interp.experiments.compare.plot import seeds_figure

            return seeds_figure(curves, design, self._units, f"{len(curves)} seeds of one design")
        if len(curves) <= len(plots.COLOURS):
            return plots.profile_figure(curves, self._units, (), title)
        panels = {curve.label: [curve._replace(label="measured")] for curve in curves}
        return plots.panels_figure(panels, self._units, {}, title)

    def _summary(self) -> Summary:
        units, models = self._units, self.to_dict()["models"]
        levels = [
            {
                "model": name,
                **{key: units.number(each[key]) for key in SUMMARIES},
                "chance gap": units.number(each["null_gap"]),
                "period": f"{each['period'] or 'none'}"
                + ", unconfirmed" * (each["period_check"] == "unconfirmed"),
                "cache": "unknown" if (size := each["cache_per_token"]) is None else f"{size:,g}",
            }
            for name, each in models.items()
        ]
        changes = [
            {"model": name}
            | {key: units.change(each["change"][key], each["change_ci"][key]) for key in SUMMARIES}
            for name, each in list(models.items())[1:]
        ]
        heading = [*self._setting(), f"{units.label.capitalize()}; cache is numbers kept per token"]
        if (design := self.design) is not None:
            mean, worst, gap = (
                f"{units.number(design[x])} {units.span(design[f'{x}_ci'])}" for x in SUMMARIES
            )
            findings = [
                f"Over {design['seeds']} seeds, the gap is {gap} {units.difference}. Chance alone "
                f"gives up to {units.number(design['null_gap'])}.",
                f"The mean is {mean}, and the worst phase {worst}.",
            ]
            note = "The 95% intervals allow for noise, which gives even a flat seed a gap."
            return Summary(heading, [Table(levels)], findings, [note])
        caption = f"Less {self._names[0]}, in {units.difference}, with paired 95% intervals:"
        return Summary(heading, [Table(levels), Table(changes, caption)])

    @property
    def _names(self) -> list[str]:
        return list(self.manifest.identity.settings["names"])

    @cached_property
    def _tables(self) -> Array:
        """[example, model, phase]. A prompt that one model has no score for counts for none."""
        tables = np.stack([*map(self._table, self.manifest.identity.conditions)], axis=1)
        unknown = np.isnan(tables).any(axis=1, keepdims=True)
        if unknown.all(axis=0).any() or (unknown.any() and not self._units.proportion):
            raise InterpError(f"too many prompts have no known {self._units.name} to compare")
        return np.where(unknown, np.nan, tables)
