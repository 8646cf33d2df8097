"""The result of ``interp.rebalance``."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from interp import plots
from interp.results.base import CLEAN
from interp.results.measure import Paired
from interp.results.profiles import profile_summary
from interp.results.summary import Summary, Table
from interp.stats.contrast import SUMMARIES, contrasts
from interp.stats.profile import Profile

if TYPE_CHECKING:
    from interp.hooks.edits.gates import CycleGates

MOVED = "moved"


class Rebalancing(Paired):
    """The profile before and after some heads are moved to other phases."""

    experiment = "rebalance"
    _terms = ("Clean", "Gap")
    _profiled = CLEAN, MOVED

    @property
    def moves(self) -> list[dict[str, Any]]:
        """Each has a KV ``head``, its phases ``from`` and ``to``, and its gates' ``shift``."""
        return list(self.manifest.identity.settings["moves"])

    @property
    def interventions(self) -> "list[CycleGates]":
        """For ``model.intervene(*result.interventions)``."""
        from interp.hooks.edits.gates import CycleGates  # Only now, since it loads torch.

        return [CycleGates(move["shift"], where=move["head"]) for move in self.moves]

    def _json(self) -> dict[str, Any]:
        tables = np.stack([self._table(CLEAN), self._table(MOVED)], axis=1)
        change, change_ci = contrasts(tables, self._units.proportion)
        moved = {"accuracy": self._table(MOVED, "correct").mean(axis=0)}
        summary = {
            "clean": self.clean.to_dict(),
            "moves": self.moves,
            "moved": moved | profile_summary(self._moved),
            "change": dict(zip(SUMMARIES, change[1], strict=True)),
            "change_ci": dict(zip(SUMMARIES, change_ci[1], strict=True)),
        }
        return summary

    def plot(self) -> "plots.Figure":
        both = {CLEAN: self._clean, f"{len(self.moves)} head(s) moved": self._moved}
        curves = [plots.Curve(name, each.value, each.ci) for name, each in both.items()]
        return plots.profile_figure(
            curves, self._units, self.manifest.boundaries, self.manifest.title
        )

    def _summary(self) -> Summary:
        units, summary = self._units, self.to_dict()
        table = {
            "phase": self._phase_labels(),
            CLEAN: [*map(units.number, self._clean.value)],
            MOVED: [*map(units.number, self._moved.value)],
        }
        moves = ["{head} from phase {from} to {to}".format(**move) for move in self.moves]
        changes = (
            f"{key} {units.change(summary['change'][key], summary['change_ci'][key])}"
            for key in SUMMARIES
        )
        findings = ["No move of a spare head helped a weak phase."]
        if moves:
            findings = [
                f"Moved {', '.join(moves)}.",
                f"Change in {units.difference}: {'; '.join(changes)}.",
            ]
        heading = self._heading(f"{units.label.capitalize()}; the moves were chosen on others")
        return Summary(heading, [Table(table)], findings)

    @cached_property
    def _moved(self) -> Profile:
        return self._profile(MOVED)
