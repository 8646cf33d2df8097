"""The result of direct attribution: the answer's logit, in parts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from interp.plots.data import Curve, PhaseMap
from interp.results.base import CLEAN
from interp.results.panels import Guide
from interp.results.shares import LogitShares
from interp.results.summary import Table
from interp.stats.resampling import Array

EMBEDDING = "embedding"
# What no part explains: biases, in a model that has them, and rounding.
REMAINDER = "remainder"
READS = {"local": "local tokens", "needle": "needle entries", "other": "other entries"}
_SHOWN = 12


class Contributions(LogitShares):
    """What each head, each MLP and the embedding add directly to the answer's logit."""

    experiment = "attribute direct"
    _guide = Guide(
        "A logit is the model's score for a token. It is a sum of what each head, each MLP and "
        "the embedding add.",
        "Each row is one part's mean share at each phase, and a column adds up to the whole. Blue "
        "speaks for the right answer, and red against it.",
    )

    @cached_property
    def components(self) -> dict[str, Array]:
        """The mean contribution at each phase. Over components, they add up to the logit."""
        return {name: self._mean(name) for name in self._others}

    def _json(self) -> dict[str, Any]:
        components = {name: self._with_interval(self._table(name)) for name in self.components}
        for name in self._heads:
            components[name] |= {
                read: self._with_interval(self._table(name, read)) for read in READS
            }
        return super()._json() | {
            "total": self._with_interval(self._table(CLEAN)),
            "components": components,
            "groups": {name: self._with_interval(table) for name, table in self._groups.items()},
        }

    def _method(self) -> str:
        return f"direct contributions to the answer's {self._units.name}"

    def _map(self) -> PhaseMap:
        return PhaseMap(self.components, "direct share (logits)", "sum")

    def _curves(self) -> list[Curve]:
        groups = (
            Curve.mean(name, x, self._haystacks)
            for name, x in self._groups.items()
            if name != REMAINDER
        )
        return [*super()._curves(), *groups]

    @property
    def _heads(self) -> list[str]:
        return [name for name in self._others if name[0] == "L" and "H" in name]

    @cached_property
    def _groups(self) -> dict[str, Array]:
        def total(names: Sequence[str], column: str = "value") -> Array:
            return sum((self._table(name, column) for name in names), 0 * self._table(CLEAN))

        mlps = [name for name in self._others if name.endswith("mlp")]
        engrams = [name for name in self._others if name.endswith("engram")]
        reads = {label: total(self._heads, read) for read, label in READS.items()}
        return {
            **reads,
            "MLPs": total(mlps),
            **({"Engram": total(engrams)} if engrams else {}),
            **{name: total([name]) for name in (EMBEDDING, REMAINDER)},
        }

    def _tables(self) -> list[Table]:
        units, components = self._units, self.components
        groups = {units.name: self._table(CLEAN), **self._groups}
        rows = []
        for name in sorted(components, key=lambda name: -np.abs(components[name]).max())[:_SHOWN]:
            phase = int(np.abs(components[name]).argmax())
            row = {
                "component": name,
                "largest": units.number(components[name][phase], signed=True),
                "95% interval": units.span(self._curve(name).ci[phase], signed=True),
                "at phase": phase,
            }
            for read, label in READS.items():
                share = self._table(name, read)[:, phase].mean()
                row[label] = "" if np.isnan(share) else units.number(share, signed=True)
            rows.append(row)
        legend = [
            f"The {units.name} is the sum of the rest. The needle is the record that is asked for.",
            "Heads read the last few (local) tokens raw, and the others as one entry for a window.",
        ]
        means = {name: x.mean(axis=0) for name, x in groups.items()}
        return [self._by_phase(means, legend=legend), Table(rows)]

    def _findings(self) -> list[str]:
        total, units = self._mean(CLEAN), self._units
        best, worst = total.argmax(), total.argmin()
        name = max(self.components, key=lambda x: np.subtract(*self.components[x][[best, worst]]))
        high, low = map(units.number, self.components[name][[best, worst]])
        return [
            f"The {units.name} runs from {units.number(total[best])} at phase {best} to "
            f"{units.number(total[worst])} at phase {worst}. {name} falls most between them, from "
            f"{high} to {low}."
        ]

    def _notes(self) -> list[str]:
        return [
            "Attention patterns and the final norm are held fixed, so a head that works through "
            "later ones gets no credit here."
        ]

    def _with_interval(self, table: Array) -> dict[str, Any]:
        return Curve.mean("", table, self._haystacks).to_dict()
