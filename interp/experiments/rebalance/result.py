"""The result of ``interp.rebalance``."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from interp import plots
from interp.plots.data import Curve
from interp.results.base import CLEAN
from interp.results.measure import Paired, against_first, contrast_cells, profile_summary
from interp.results.summary import Table
from interp.stats.profile import Profile

if TYPE_CHECKING:
    from interp.hooks.edits.gates import CycleGates

MOVED = "moved"


class Rebalancing(Paired):
    """The profile before and after some heads are moved to other phases."""

    experiment = "rebalance"
    _profiled = CLEAN, MOVED

    @property
    def moves(self) -> list[dict[str, Any]]:
        """Each has a KV ``head``, its phases ``from`` and ``to``, and its gates' ``shift``."""
        return list(self._settings["moves"])

    @property
    def interventions(self) -> "list[CycleGates]":
        """For ``model.intervene(*result.interventions)``."""
        from interp.hooks.edits.gates import CycleGates  # Only now, since it loads torch.

        return [CycleGates(move["shift"], where=move["head"]) for move in self.moves]

    def _json(self) -> dict[str, Any]:
        moved = {"accuracy": self._mean(MOVED, "correct"), **profile_summary(self._moved)}
        return super()._json() | {"moved": moved, **self._contrast}

    def plot(self) -> "plots.Figure":
        moved = Curve.of(f"{len(self.moves)} head(s) moved", self._moved)
        return plots.profile_figure([self._curve(CLEAN), moved], self._frame(""))

    def _method(self) -> str:
        return (
            f"{self._units.label} before (clean) and after moving heads, chosen on other examples"
        )

    def _tables(self) -> list[Table]:
        return [self._by_phase({CLEAN: self._clean.value, MOVED: self._moved.value})]

    def _findings(self) -> list[str]:
        if not self.moves:
            return ["No move of a spare head helped a weak phase."]
        moves = ("{head} from phase {from} to {to}".format(**move) for move in self.moves)
        changes = (" ".join(pair) for pair in contrast_cells(self._contrast, self._units).items())
        return [
            f"Moved {', '.join(moves)}.",
            f"Change in {self._units.difference}: {'; '.join(changes)} (from best to worst).",
        ]

    @cached_property
    def _moved(self) -> Profile:
        return self._profile(MOVED)

    @cached_property
    def _contrast(self) -> dict[str, Any]:
        tables = np.stack([self._table(CLEAN), self._table(MOVED)], axis=1)
        return against_first(tables, self._units, self._haystacks)[1]
