"""The result of ``interp.compare --each``."""

from functools import cached_property
from typing import Any

from interp import plots
from interp.experiments.compare.result import SideBySide, distinct
from interp.results.presses import cache_left, press_notes
from interp.results.summary import Table

_COLUMNS = 4


class Alternatives(SideBySide):
    """One model as it is and under each of several interventions, with what each costs."""

    experiment = "compare each"
    _title, _noun = "Remedies", "intervention"

    def _json(self) -> dict[str, Any]:
        summary = super()._json()
        for name, row in zip(self._names, self._rows, strict=True):
            summary["models"][name] |= {"passes": row["passes"], "notes": row["notes"]}
        return summary

    def plot(self) -> "plots.Figure":
        from interp.experiments.compare.each.plot import cost_figure

        pairs = zip(self._labels, self._passes, strict=True)
        labels = [x + f", {passes} passes" * (passes > 1) for x, passes in pairs]
        frame = self._frame("the worst phase against the cache")
        return cost_figure(labels, [*self.profiles.values()], self._sizes, frame)

    def _heading(self) -> list[str]:
        return [
            *super(SideBySide, self)._heading(),
            f"{self._units.label.capitalize()}; cache is numbers kept per token, and passes are "
            "for each question",
        ]

    def _tables(self) -> list[Table]:
        units, models = self._units, self._json()["models"]
        levels = [
            {
                "row": number,
                "model": name,
                "worst": units.number(each["worst"]),
                "95% interval": units.span(each["worst_ci"]),
                "at phase": each["worst_phase"] if each["gap"] else "all",
                "mean": units.number(each["mean"]),
                "cache": f"{each['cache_per_token']:,g}",
                "passes": each["passes"],
            }
            for number, (name, each) in enumerate(models.items())
        ]
        changes = [{"row": i, **x} for i, x in enumerate(self._contrast_cells)]
        caption = f"Less row 0, in {units.difference}, with paired 95% intervals:"
        gap = "The gap is from the best phase to the worst."
        effects, tables = (
            self._by_phase_effects,
            [Table(levels), Table(changes[1:], caption, [gap])],
        )
        for first in range(0, len(effects.change), _COLUMNS):
            columns = {
                f"row {i + 1}": [*map(units.change, effects.change[i], effects.change_ci[i])]
                for i in range(len(effects.change))[first : first + _COLUMNS]
            }
            tables.append(self._by_phase(columns, "" if first else "The same, by phase:"))
        return tables

    def _findings(self) -> list[str]:
        units, profiles = self._units, [*self.profiles.values()]
        worst = [profile.value.min() for profile in profiles]
        sizes, passes = self._sizes, self._passes
        best = min(range(1, len(worst)), key=lambda i: (-worst[i], passes[i], sizes[i]))
        cells, share = self._contrast_cells[best], sizes[best] / (sizes[0] or 1)
        cache = "the same cache" if sizes[best] == sizes[0] else f"{share:.2f} times the cache"
        return [
            f"As it is, the model has {units.amount(worst[0])} at its worst phase.",
            f"{'The best' if len(worst) > 2 else 'The'} other row is {self._labels[best]}, with "
            f"{units.amount(worst[best])}, {cache} and {passes[best]} pass(es).",
            f"It changes the worst phase by {cells['worst']} {units.difference}, and the mean by "
            f"{cells['mean']}.",
        ]

    def _notes(self) -> list[str]:
        pairs = zip(self._labels, self._rows, strict=True)
        return [f"{label}: {note}." for label, row in pairs for note in row["notes"]]

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        own = (self._by_condition[name] for name in self.manifest.identity.conditions)
        return [
            row
            | {
                "cache_per_token": cache_left(rows, row["cache_per_token"]),
                "notes": [*row["notes"], *press_notes(rows)],
            }
            for row, rows in zip(self._about["rows"], own, strict=True)
        ]

    @property
    def _names(self) -> list[str]:
        return distinct([row["name"] or self.manifest.title for row in self._rows])

    @property
    def _labels(self) -> list[str]:
        return distinct([row["label"] or "as it is" for row in self._rows])

    @property
    def _passes(self) -> list[int]:
        return [row["passes"] for row in self._rows]

    @property
    def _sizes(self) -> list[Any]:
        return [row["cache_per_token"] for row in self._rows]
