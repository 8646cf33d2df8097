"""The result of ``interp.cycle --each-head``: which head takes which phase along as it moves."""

from typing import Any

from interp.experiments.cycle.result import left_and_reached, payload_advice, shift_method
from interp.results.edits import EditResult
from interp.results.summary import Summary, Table


class HeadCycling(EditResult):
    """A head owns a phase if that phase detectably loses when the head's gates move."""

    experiment = "cycle heads"
    _terms = ("Clean", "Shift")
    _noun, _key, _verb = "move", "moves", "The move"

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
        summary = super()._json()
        for i, name in enumerate(self.heads):
            summary[self._key][name] |= self._phases(i)
        return summary | {"owners": list(self.owners.values())}

    def _phases(self, edit: int) -> dict[str, list[int]]:
        return left_and_reached(self._effects, edit)

    def _method(self) -> str:
        method = shift_method(self.manifest.identity.settings)
        return f"{method[0].lower()}{method[1:]}, one head at a time"

    def _unit(self) -> str:
        return "a head is a KV head"

    def _edited(self, name: str) -> str:
        return name

    def _summary(self) -> Summary:
        units, change, rows = self._units, self.change, []
        for name in self.ranking():
            phases = self._phases(self.heads.index(name))
            cells = {
                key: ", ".join(f"{p} ({units.number(change[name][p], True)})" for p in listed)
                for key, listed in phases.items()
            }
            if any(phases.values()):
                rows.append({self._noun: name, **cells})
        owners = {
            "phase": self._phase_labels(),
            f"clean {units.level}": [*map(units.number, self._clean.value)],
            "owned by": [", ".join(heads) or "-" for heads in self.owners.values()],
        }
        tally = (
            f"{len(rows)} of {len(self.heads)} moves change a phase detectably (sign tests, with "
            f"Holm's correction over {self._effects.tests}); changes are in {units.difference}."
        )
        limit = (
            "A phase that several heads can serve alone has no owner, and one at the ceiling "
            "cannot be seen to be reached."
        )
        notes = [limit, *payload_advice(self.manifest), *self.clean.warnings()]
        return Summary(self._introduction(), [Table(owners), Table(rows)], [tally], notes)
