"""The result of direct attribution: the answer's logit, in parts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.units import Units
from interp.results.base import CLEAN, Result
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table
from interp.stats.resampling import Array, bootstrap_means, interval

EMBEDDING = "embedding"
# What no part explains: biases, in a model that has them, and rounding.
REMAINDER = "remainder"
READS = {"local": "local tokens", "needle": "needle entries", "other": "other entries"}
_SHOWN = 12


class Contributions(Result):
    """What each head, each MLP and the embedding add directly to the answer's logit."""

    experiment = "attribute direct"
    _terms = ("Logit", "Needle", "Entry")
    _view = "attribution"

    @property
    def components(self) -> dict[str, Array]:
        """The mean contribution at each phase. Over components, they add up to the logit."""
        return {
            name: self._table(name).mean(axis=0) for name in self.manifest.identity.conditions[1:]
        }

    def _json(self) -> dict[str, Any]:
        components = {name: _estimate(self._table(name)) for name in self.components}
        for name in self._heads:
            components[name] |= {read: _estimate(self._table(name, read)) for read in READS}
        summary = {
            **self.manifest.identity.settings,
            "modulus": self.manifest.modulus,
            "notes": self.manifest.notes,
            "total": _estimate(self._table(CLEAN)),
            "components": components,
            "groups": {name: _estimate(table) for name, table in self._groups.items()},
        }
        return summary

    def plot(self) -> "plots.Figure":
        tables = {"total": self._table(CLEAN), **self._groups}
        del tables[REMAINDER]
        curves = [plots.Curve(name, *_estimate(table).values()) for name, table in tables.items()]
        title = f"{self.manifest.title}: direct contributions to the answer's {self._units.name}"
        label, (rows, _) = "contribution (logits)", plots.folded(self.components, "sum")
        return plots.head_map_figure(
            curves, rows, self._units, self.manifest.boundaries, title, label
        )

    @property
    def _units(self) -> Units:
        return Units("value", self.manifest.identity.settings["target"], "logits", "logits")

    @property
    def _heads(self) -> list[str]:
        return [
            name for name in self.manifest.identity.conditions if name[0] == "L" and "H" in name
        ]

    @cached_property
    def _groups(self) -> dict[str, Array]:
        def total(names: Sequence[str], column: str = "value") -> Array:
            return sum((self._table(name, column) for name in names), 0 * self._table(CLEAN))

        mlps = [name for name in self.manifest.identity.conditions if name.endswith("mlp")]
        engrams = [name for name in self.manifest.identity.conditions if name.endswith("engram")]
        reads = {label: total(self._heads, read) for read, label in READS.items()}
        return {
            **reads,
            "MLPs": total(mlps),
            **({"Engram": total(engrams)} if engrams else {}),
            **{name: total([name]) for name in (EMBEDDING, REMAINDER)},
        }

    def _panel(self) -> dict[str, Any]:
        scale = f"direct share of the {self._units.name} (logits)"
        return phase_map(self, self.components, scale, rest="sum")

    def _summary(self) -> Summary:
        units, components = self._units, self.components
        groups = {units.name: self._table(CLEAN), **self._groups}
        by_phase = {
            name: [*map(units.number, table.mean(axis=0))] for name, table in groups.items()
        }
        rows = []
        for name in sorted(components, key=lambda name: -np.abs(components[name]).max())[:_SHOWN]:
            phase = int(np.abs(components[name]).argmax())
            row = {
                "component": name,
                "largest": units.number(components[name][phase], signed=True),
                "95% interval": units.span(_estimate(self._table(name))["ci"][phase], signed=True),
                "at phase": phase,
            }
            for read, label in READS.items():
                share = self._table(name, read)[:, phase].mean()
                row[label] = "" if np.isnan(share) else units.number(share, signed=True)
            rows.append(row)
        heading = self._heading(
            f"Direct contributions to the answer's {units.name}; {self._unit()}"
        )
        tables = [Table({"phase": self._phase_labels(), **by_phase}), Table(rows)]
        note = (
            "Attention patterns and the final norm are held fixed, so a head that works through "
            "later ones gets no credit here."
        )
        return Summary(heading, tables, notes=[note])


def _estimate(table: Array) -> dict[str, Any]:
    return {"value": table.mean(axis=0), "ci": interval(bootstrap_means(table))}
