"""The result of ``interp.specialize``: which heads keep to their own phases."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.experiments.ablate.result import Ablation
from interp.results.base import CLEAN
from interp.results.summary import Table
from interp.stats.specialize import Verdict, judge_heads

_SHOWN = 16


class Specialization(Ablation):
    """An ablation, with a test for each head of whether its effect keeps to some phases."""

    experiment = "specialize"

    @property
    def specialists(self) -> dict[str, tuple[int, ...]]:
        """The heads that were confirmed on held-out examples, and their phases."""
        return {name: v.phases for name, v in self._verdicts.items() if v.confirmed}

    def _json(self) -> dict[str, Any]:
        heads = {name: vars(v) | {"confirmed": v.confirmed} for name, v in self._verdicts.items()}
        return super()._json() | {"specialization": heads, "specialists": self.specialists}

    def plot(self) -> "plots.Figure":
        from interp.experiments.specialize.plot import specialists_figure

        shown = self._shown or dict([*self._verdicts.items()][:_SHOWN])
        return specialists_figure(shown, self._frame("phase specialization"))

    @cached_property
    def _verdicts(self) -> dict[str, Verdict]:
        solved = self._table(CLEAN, "correct") > 0
        broken = [self._table(name, "correct") == 0 for name in self.heads]
        return dict(zip(self.heads, judge_heads(solved, broken, self._haystacks), strict=True))

    @property
    def _shown(self) -> dict[str, Verdict]:
        """Picked heads, then others that break answers, by how many they break."""
        found = [(n, v) for n, v in self._verdicts.items() if v.phases or np.nansum(v.rate) > 0.1]
        found.sort(key=lambda pair: (not pair[1].confirmed, -np.nansum(pair[1].rate)))
        return dict(found[:_SHOWN])

    def _own_phases(self, name: str) -> tuple[int, ...] | None:
        return self.specialists.get(name)

    def _tables(self) -> list[Table]:
        rows = [
            {
                "head": name,
                "index": f"{v.index:.2f}",
                "by chance, up to": f"{v.null_index:.2f}",
                "highest break rate %": f"{100 * np.nanmax(v.rate):.0f}",
                "phases picked": ",".join(map(str, v.phases)) or "none",
                "held-out p": "" if v.held_out_p is None else f"{v.held_out_p:.2g}",
                "confirmed": "yes" if v.confirmed else "no",
            }
            for name, v in self._shown.items()
        ]
        legend = [
            "A break is a right answer that the knockout makes wrong.",
            "The index is 1 if all breaks fall at one phase, and 0 if they fall evenly.",
        ]
        return [Table(rows, legend=legend)]

    def _findings(self) -> list[str]:
        picked = sum(bool(v.phases) for v in self._verdicts.values())
        units = "haystacks" if self._haystacks else "examples"
        noun = "groups" if self.slot_groups else "heads"
        lines = [
            f"Of {len(self.heads)} {noun}, {picked} were picked on the even {units} as serving "
            f"only some phases, and {len(self.specialists)} of those are confirmed on the odd ones."
        ]
        if left_out := np.flatnonzero(np.isnan(self._verdicts[self.heads[0]].rate)).tolist():
            lines.append(f"Phases {left_out} have too few right answers to count.")
        return [*lines, *self._served()]
