"""The result of ``interp.compare``."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.errors import InterpError
from interp.experiments.compare.answers import Agreement
from interp.plots.data import Curve, Frame, PhaseMap
from interp.results.measure import Profiled, against_first, contrast_cells, listed_profile
from interp.results.panels import Guide, largest, map_panel
from interp.results.summary import Table
from interp.results.usage import cache_warnings, usage_lines
from interp.stats.contrast import SUMMARIES, changes_by_phase
from interp.stats.effects import Effects
from interp.stats.profile import Profile
from interp.stats.resampling import Array
from interp.stats.seeds import over_seeds


def distinct(names: Sequence[str]) -> list[str]:
    """A name that comes again gets its place in the list."""
    return [f"{x} ({i + 1})" if x in names[:i] else x for i, x in enumerate(names)]


class SideBySide(Profiled):
    """Profiles on the same examples, and how each differs from the first."""

    experiment = "compare"
    # Each model's period was checked as it was measured.
    states_periods, _profiled = False, ()
    _view = "remedies"
    # Its panel's heading, and what one row is.
    _title, _noun = "Side by side", "model"

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By name, each with ``value``, ``ci``, ``mean``, ``gap``, ``p_value`` and ``period``."""
        tables = self._scores.swapaxes(0, 1)
        return {name: self._profile(str(i), tables[i]) for i, name in enumerate(self._names)}

    @cached_property
    def design(self) -> dict[str, Any] | None:
        """With ``as_seeds``: the seeds' average ``mean``, ``worst``, ``gap`` and ``null_gap``. The
        first three have an interval over seeds, such as ``gap_ci``."""
        if not self._settings.get("as_seeds"):
            return None
        chance = [profile.null_gap for profile in self.profiles.values()]
        design: dict[str, Any] = {"seeds": len(chance)}
        means, spans = over_seeds(self._scores, self._units.proportion, self._haystacks)
        for name, mean, span in zip(SUMMARIES, means, spans, strict=True):
            design |= {name: float(mean), f"{name}_ci": span}
        return design | {"null_gap": float(np.mean(chance))}

    @cached_property
    def agreement(self) -> dict[str, Agreement]:
        """For each server or function, by name: whether it answers as the first local model does.
        Each has a ``verdict``, the ``phases`` that differ, and a ``bound`` on what could hide."""
        found = {}
        for condition, about in dict(self._about.get("agreement", {})).items():
            name, model = self._names[int(condition)], self._names[self._about["local"]]
            changed, tipped = (self._table(condition, x) for x in ("changed", "tipped"))
            found[name] = Agreement(name, model, changed, tipped, self._haystacks, about)
        return found

    def _json(self) -> dict[str, Any]:
        effects = self._by_phase_effects
        change, ci = (np.insert(x, 0, 0, axis=0) for x in (effects.change, effects.change_ci))
        models = {
            name: listed_profile(profile)
            | {"worst_ci": profile.worst_ci, "cache_per_token": self._sizes[i]}
            | self._contrasts[i]
            | {"change_by_phase": change[i], "change_by_phase_ci": ci[i]}
            | self._usage[i]
            | ({"agreement": self.agreement[name].to_dict()} if name in self.agreement else {})
            for i, (name, profile) in enumerate(self.profiles.items())
        }
        summary: dict[str, Any] = {
            "baseline": self._names[0],
            "metric": self.manifest.metric,
            "models": models,
        }
        if self.manifest.haystacks:
            summary["haystacks"] = len({*self.manifest.haystacks})
        return summary | {"design": self.design, "notes": self.manifest.notes}

    def plot(self) -> "plots.Figure":
        curves = [Curve.of(name, each) for name, each in self.profiles.items()]
        title = f"The same {self.manifest.examples} examples at each phase"
        title = "\n".join([title, *(each.headline for each in self.agreement.values())])
        if (design := self.design) is not None:
            from interp.experiments.compare.plot import seeds_figure

            return seeds_figure(curves, design, self._units, f"{len(curves)} seeds of one design")
        if len(curves) <= len(plots.COLOURS):
            return plots.profile_figure(curves, Frame(self._units, (), title))
        panels = [([x._replace(label="measured")], Frame(self._units, (), x.label)) for x in curves]
        return plots.panels_figure(panels, title)

    def _panel(self) -> dict[str, Any]:
        """The map cuts long names short, so each has its number."""
        units, changes, profiles = self._units, self._by_phase_effects, [*self.profiles.values()]
        names = [f"{number}: {label}" for number, label in enumerate(self._labels)]
        entries = [
            {
                "name": name,
                "worst": profile.value.min() * units.scale,
                "worst_ci": profile.worst_ci * units.scale,
                "mean": profile.mean * units.scale,
                "cache": size,
                "passes": passes,
            }
            for name, profile, size, passes in zip(
                names, profiles, self._sizes, self._passes, strict=True
            )
        ]
        guide = Guide(
            f"Each {self._noun} was scored on the same prompts, and is compared with row 0.",
            "The chart has each row's worst phase against its cache: higher and further left is "
            "better. The map has its change at each phase: red is a loss, and blue a gain.",
        )
        rows = dict(zip(names[1:], changes.change, strict=True))
        label = f"change in {units.name} from row 0 ({units.difference})"
        panel = map_panel(PhaseMap(rows, label, None, changes.significant), self, guide)
        best = profiles[0].value.max() * units.scale
        panel["readouts"] = largest(dict(zip(self._labels[1:], changes.change, strict=True)), units)
        return panel | {"heading": self._title, "entries": entries, "best": best}

    def _heading(self) -> list[str]:
        label, modulus = self._units.label.capitalize(), self.manifest.modulus
        return [*self._setting(), f"{label} over the phases, which are positions mod {modulus}"]

    def _tables(self) -> list[Table]:
        units, models = self._units, self._json()["models"]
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
        legend = [
            "The gap is from the best phase to the worst; chance alone gives up to the chance gap.",
            "A period is the length of a repeating pattern. Cache is numbers kept per token.",
        ]
        if self.design is not None:
            return [Table(levels, legend=legend)]
        changes = [
            {"model": name, **x} for name, x in zip(models, self._contrast_cells, strict=True)
        ]
        caption = f"Less {self._names[0]}, in {units.difference}, with paired 95% intervals:"
        answers = [each.table() for each in self.agreement.values()]
        return [Table(levels, legend=legend), Table(changes[1:], caption), *answers]

    def _findings(self) -> list[str]:
        units, design = self._units, self.design
        if design is None:
            return [line for each in self.agreement.values() for line in each.findings()]
        mean, worst, gap = (
            f"{units.number(design[x])} {units.span(design[f'{x}_ci'])}" for x in SUMMARIES
        )
        return [
            f"Over {design['seeds']} seeds, the gap is {gap} {units.difference}. Chance alone "
            f"gives up to {units.number(design['null_gap'])}.",
            f"The mean is {mean}, and the worst phase {worst}.",
        ]

    def _notes(self) -> list[str]:
        note = "The 95% intervals allow for noise, which gives even a flat seed a gap."
        return [note] * bool(self.design) + [
            f"{name}: {line}"
            for name, used in zip(self._names, self._usage, strict=True)
            for line in cache_warnings(used) + usage_lines(used)
        ]

    @property
    def _usage(self) -> list[dict[str, Any]]:
        return list(self._about.get("usage") or [{}] * len(self._names))

    @cached_property
    def _contrasts(self) -> list[dict[str, Any]]:
        return against_first(self._scores, self._units, self._haystacks)

    @property
    def _contrast_cells(self) -> list[dict[str, str]]:
        return [contrast_cells(each, self._units) for each in self._contrasts]

    @cached_property
    def _by_phase_effects(self) -> Effects:
        """Of each model but the first."""
        return changes_by_phase(self._scores, self._units.proportion, self._haystacks)

    @property
    def _names(self) -> list[str]:
        return list(self._settings["names"])

    @property
    def _labels(self) -> list[str]:
        return self._names

    @property
    def _passes(self) -> list[int]:
        return [x["settings"].get("average", 1) for x in self.manifest.identity.model["each"]]

    @property
    def _sizes(self) -> list[Any]:
        return list(self._settings["cache"])

    @cached_property
    def _scores(self) -> Array:
        """[example, model, phase]. A prompt that one model has no score for counts for none."""
        tables = np.stack([*map(self._table, self.manifest.identity.conditions)], axis=1)
        unknown = np.isnan(tables).any(axis=1, keepdims=True)
        if unknown.all(axis=0).any() or (unknown.any() and not self._units.proportion):
            raise InterpError(f"too many prompts have no known {self._units.name} to compare")
        return np.where(unknown, np.nan, tables)
