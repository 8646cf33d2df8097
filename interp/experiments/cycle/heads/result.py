"""The result of ``interp.cycle --each-head``: which head takes which phase along as it moves."""

from typing import Any

from interp.experiments.cycle.result import (
    left_and_reached,
    payload_advice,
    shift_meaning,
    shift_method,
)
from interp.results.edits import EditResult
from interp.results.panels import Guide
from interp.results.summary import Table


class HeadCycling(EditResult):
    """A head owns a phase if that phase detectably loses when the head's gates move."""

    experiment = "cycle heads"
    _noun, _key, _verb = "move", "moves", "The move"
    _guide = Guide(
        "A gate weighs a window's slots, and a shift moves it along by so many.",
        "Each row is one head's move. It left the phases that are red, and reached those that are "
        "blue.",
    )

    @property
    def owners(self) -> dict[int, list[str]]:
        """For each phase, the heads that own it, with the largest loss first."""
        owners = {}
        for phase in range(self.manifest.modulus):
            order = self._effects.change[:, phase].argsort(kind="stable")
            moves = (self.heads[i] for i in order if phase in self._phases(i)["left"])
            owners[phase] = list(dict.fromkeys(move.split()[0] for move in moves))
        return owners

    def _json(self) -> dict[str, Any]:
        return super()._json() | {"owners": list(self.owners.values())}

    def _edit_json(self, i: int, name: str) -> dict[str, Any]:
        return super()._edit_json(i, name) | self._phases(i)

    def _phases(self, edit: int) -> dict[str, list[int]]:
        return left_and_reached(self._effects, edit)

    def _method(self) -> str:
        return f"{shift_method(self._settings)}, one KV head at a time"

    def _heading(self) -> list[str]:
        return [*super()._heading(), shift_meaning(self._settings)]

    def _tables(self) -> list[Table]:
        units, change, rows = self._units, self.change, []
        for name in self.ranking():
            phases = self._phases(self.heads.index(name))
            moved = {
                key: ", ".join(f"{p} ({units.number(change[name][p], True)})" for p in listed)
                for key, listed in phases.items()
            }
            if any(phases.values()):
                rows.append({self._noun: name, **moved})
        owners = {
            f"clean {units.level}": self._clean.value,
            "owned by": [", ".join(heads) or "-" for heads in self.owners.values()],
        }
        legend = "A head owns a phase that detectably loses when the head's gates move."
        return [self._by_phase(owners, legend=[legend]), Table(rows)]

    def _findings(self) -> list[str]:
        effects = self._effects
        return [
            f"{effects.significant.any(axis=1).sum()} of {len(self.heads)} moves change a phase "
            f"detectably (sign tests, with Holm's correction over {effects.tests}); changes are in "
            f"{self._units.difference}."
        ]

    def _notes(self) -> list[str]:
        limit = (
            "A phase that several heads can serve alone has no owner, and one at the ceiling "
            "cannot be seen to be reached."
        )
        return [limit, *payload_advice(self.manifest), *super()._notes()]
