"""What straddling a boundary costs a fact of several tokens, in words and in JSON."""

from typing import Any

import numpy as np

from interp.common.units import Units
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import Array
from interp.stats.straddling import NAMES, straddling


class Straddles:
    """From one condition's score, ``boundary`` and ``first_wrong``, each [example, phase]."""

    def __init__(
        self,
        table: Array,
        boundary: Array,
        first_wrong: Array,
        units: Units,
        haystacks: Haystacks = UNSHARED,
    ) -> None:
        self._units, known = units, np.isfinite(boundary)
        straddles = np.where(known, boundary > 0, np.nan)
        with np.errstate(invalid="ignore"):
            self.share = np.nansum(straddles, axis=0) / known.sum(axis=0)
        self._found = straddling(table, straddles, units.proportion, haystacks)
        self._examples = len(table)
        missed = (boundary > 0) & (first_wrong >= 0)
        side = np.sign(first_wrong - boundary)[missed]
        self._misses = {
            x: int((side == i).sum()) for i, x in enumerate(("before", "at", "after"), -1)
        }

    def to_dict(self) -> dict[str, Any]:
        summary = {"straddles": self.share, "straddle_examples": self._found.examples}
        for name, value, ci in zip(NAMES, self._found.value, self._found.ci, strict=True):
            summary |= {name: value, f"{name}_ci": ci}
        return summary | {"first_wrong": self._misses}

    def cells(self) -> dict[str, str]:
        """A row of a table; empty if nothing can be compared."""
        units, (inside, across, cost) = self._units, self._found.value
        if not self._found.examples:
            return {}
        return {
            "inside": units.number(inside),
            "straddling": units.number(across),
            "cost": units.number(cost),
            "95% interval": units.span(self._found.ci[2]),
        }

    def lines(self) -> list[str]:
        units, found = self._units, self._found
        if not found.examples:
            cause = "No fact was judged both inside a window and straddling two"
            if not (self.share < 1).any():
                cause = "Every fact straddles a boundary at every phase"
            if not (self.share > 0).any():
                cause = "No fact straddles a boundary at any phase"
            return [f"{cause}, so there is no straddling cost."]
        inside, across, cost = found.value
        lines = [
            f"Inside one window: {units.amount(inside)} {units.span(found.ci[0])}. "
            f"Straddling two: {units.amount(across)} {units.span(found.ci[1])}.",
            f"Straddling costs {units.number(cost)} {units.difference} {units.span(found.ci[2])}.",
        ]
        if found.examples < self._examples:
            lines[-1] += f" That is over the {found.examples} example(s) that were seen both ways."
        if misses := sum(self._misses.values()):
            before, at, after = (f"{count / misses:.0%}" for count in self._misses.values())
            lines.append(
                f"In {at} of {misses} straddling misses, the first wrong token is the first one "
                f"past the boundary; in {before} it is earlier, and in {after} later."
            )
        return lines
