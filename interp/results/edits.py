"""What each knockout or patch changes at each phase."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from interp import plots
from interp.results.base import CLEAN
from interp.results.findings import describe_effect
from interp.results.measure import Paired
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table, cut_short
from interp.stats.effects import Effects, paired_effects
from interp.stats.profile import mean_intervals
from interp.stats.resampling import Array

# More edits than this are ranked and mapped, not shown one by one.
_SHOWN_SINGLY = 3
_RANKED = 12


class EditResult(Paired):
    """Clean and edited scores by phase, for many edits."""

    _view = "attribution"
    # What one edit is called, what --json calls them all, and how a sentence on one starts.
    _noun: ClassVar[str]
    _key: ClassVar[str]
    _verb: ClassVar[str]

    @abstractmethod
    def _method(self) -> str: ...

    @property
    def heads(self) -> tuple[str, ...]:
        """The edits, in the order in which they were asked for."""
        return self.manifest.identity.conditions[1:]

    @property
    def change(self) -> dict[str, Array]:
        """For each edit, edited minus clean at each phase."""
        return dict(zip(self.heads, self._effects.change, strict=True))

    def ranking(self) -> list[str]:
        """Edits with a detectable effect first, then by their largest change at any phase."""
        effects = self._effects
        order = np.lexsort([-np.abs(effects.change).max(axis=1), ~effects.detected])
        return [self.heads[i] for i in order]

    def _json(self) -> dict[str, Any]:
        effects, clean = self._effects, self.clean.accuracy
        edits = {}
        for i, name in enumerate(self.heads):
            accuracy = self._table(name, "correct").mean(axis=0)
            edits[name] = {
                "accuracy": accuracy,
                "relative_change": accuracy / np.where(clean > 0, clean, np.nan) - 1,
                "value": self._table(name).mean(axis=0),
                "change": effects.change[i],
                "change_ci": effects.change_ci[i],
                "p_adjusted": effects.p_value[i],
                "mean_change": effects.mean_change[i],
                "detected": effects.detected[i],
                **(straddles.to_dict() if (straddles := self._straddles(name)) else {}),
            }
        summary = {
            **self.manifest.identity.settings,
            "metric": self.manifest.metric,
            "clean": self.clean.to_dict(),
            self._key: edits,
            "ranking": self.ranking(),
            "tests": effects.tests,
            "null": "an example is as likely to gain as to lose",
            "finding": self._finding(self.ranking()[0]),
        }
        return summary

    def plot(self) -> "plots.Figure":
        units, effects, manifest = self._units, self._effects, self.manifest
        title = f"{manifest.title}: {self._method()}"
        clean = plots.Curve(CLEAN, self._clean.value, self._clean.ci)
        if len(self.heads) > _SHOWN_SINGLY:
            rows, significant = plots.folded(self.change, "largest", effects.significant)
            return plots.head_map_figure(
                [clean], rows, units, manifest.boundaries, title, self._change_label, significant
            )
        levels, changes = [clean], []
        for i, name in enumerate(self.heads):
            table = self._table(name)
            spans = mean_intervals(table, units.proportion)
            levels.append(plots.Curve(self._edited(name), table.mean(axis=0), spans))
            changes.append(plots.Curve(name, effects.change[i], effects.change_ci[i]))
        return self._shaded(plots.change_figure(levels, changes, units, manifest.boundaries, title))

    @cached_property
    def _effects(self) -> Effects:
        differences = [self._table(name) - self._table(CLEAN) for name in self.heads]
        return paired_effects(np.stack(differences, axis=1), self._units.proportion)

    def _panel(self) -> dict[str, Any]:
        significant = self._effects.significant
        return phase_map(self, self.change, self._change_label, significant, rest="largest")

    def _subject(self) -> str:
        first, more = self.heads[0], len(self.heads) - 1
        if not first.startswith("L"):
            return ""
        return " ".join(self.heads) if more < _SHOWN_SINGLY else f"{first} and {more} more"

    def _summary(self) -> Summary:
        if len(self.heads) > _SHOWN_SINGLY:
            tables = [Table(self._ranked(), legend=cut_short(_RANKED, len(self.heads)))]
            findings = [self._tally(), self._finding(self.ranking()[0])]
        else:
            tables = [*map(self._side_by_side, self.heads), self._straddling_table()]
            findings = [*map(self._finding, self.heads)]
        findings += self._straddling()
        return Summary(self._introduction(), tables, findings, self.clean.warnings())

    def _straddling(self) -> list[str]:
        return clean.lines() if (clean := self._straddles(CLEAN)) else []

    def _straddling_table(self) -> Table:
        """What straddling costs the clean run, and under each edit."""
        names = {CLEAN: CLEAN} | {name: self._edited(name) for name in self.heads}
        found = {label: self._straddles(name) for name, label in names.items()}
        return Table([{"": label, **x.cells()} for label, x in found.items() if x and x.cells()])

    @property
    def _change_label(self) -> str:
        return f"change in {self._units.name} ({self._units.difference})"

    def _introduction(self) -> list[str]:
        method = self._method()
        return self._heading(f"{method[0].upper()}{method[1:]}; {self._unit()}")

    def _edited(self, name: str) -> str:
        return f"without {name}"

    def _action(self, name: str) -> str:
        return f"{self._verb} {name}"

    def _side_by_side(self, name: str) -> Table:
        units, effects, i = self._units, self._effects, self.heads.index(name)
        columns = {
            "phase": self._phase_labels(),
            f"clean {units.level}": [units.number(x) for x in self._table(CLEAN).mean(axis=0)],
            self._edited(name): [units.number(x) for x in self._table(name).mean(axis=0)],
            "change": [units.number(x, signed=True) for x in effects.change[i]],
            "95% interval": [units.span(x, signed=True) for x in effects.change_ci[i]],
        }
        return Table(columns)

    def _ranked(self) -> pd.DataFrame:
        units, effects = self._units, self._effects
        rows = []
        for name in self.ranking()[:_RANKED]:
            i = self.heads.index(name)
            peak = int(np.abs(effects.change[i]).argmax())
            phases = ",".join(map(str, np.flatnonzero(effects.significant[i])))
            rows.append(
                {
                    self._noun: name,
                    "largest change": units.number(effects.change[i, peak], signed=True),
                    "95% interval": units.span(effects.change_ci[i, peak], signed=True),
                    "at phase": peak,
                    "mean change": units.number(effects.mean_change[i], signed=True),
                    "detected at": phases or ("the mean" if effects.detected[i] else "none"),
                }
            )
        return pd.DataFrame(rows)

    def _tally(self) -> str:
        effects, count = self._effects, len(self.heads)
        return (
            f"{effects.detected.sum()} of {count} {self._key} have a detectable effect "
            f"(sign tests, with Holm's correction over {effects.tests})."
        )

    def _finding(self, name: str) -> str:
        differences = self._table(name) - self._table(CLEAN)
        return describe_effect(
            self._action(name), self._effects, self.heads.index(name), differences, self._units
        )
