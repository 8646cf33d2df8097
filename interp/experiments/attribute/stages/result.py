"""Where a miss happened: in writing the needle, selecting its entry, or reading it."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.experiments.attribute.repairs.result import AIMS, REPAIRS, Repairs
from interp.plots.data import Curve, PhaseMap
from interp.results.base import CLEAN, plain
from interp.results.migrate import blame_by_thresholds
from interp.results.panels import Guide, map_panel
from interp.results.shares import Shares
from interp.results.summary import Table
from interp.stats.resampling import Array

MEASURES = {
    "key": "key written",
    "value": "value written",
    "kept": "entry kept",
    "read": "entry read",
}
# Only at a phase this accurate are right answers more than luck, and so fit to set the bars.
_RELIABLE = 0.25
_BAR_WITHOUT_HITS = 0.25


class Stages(Shares):
    """Each miss is blamed on the stage whose repair mends it."""

    experiment = "attribute stages"
    _guide = Guide(
        "Each miss was run again with one of those stages repaired, and as a control with the "
        "repair aimed at another record.",
        "Each row is the share of a phase's misses that a repair mends. A stage is blamed if its "
        "repair beats its control. A blank phase has no misses.",
    )

    @property
    def repairs(self) -> dict[str, Any] | None:
        """The share of misses that each repair mends; ``None`` in a result saved without them."""
        return None if self._repairs is None else dict(plain(self._repairs.to_dict()))

    def _json(self) -> dict[str, Any]:
        return super()._json() | {
            "accuracy": self._hits.mean(axis=0),
            "repairs": self.repairs,
            "bars": dict(zip(("written", "read"), self._bars, strict=True)),
            "best_head": {
                name: Curve.mean(name, x, self._haystacks).to_dict()
                for name, x in self._best.items()
            },
            "heads": {head: {x: self._mean(head, x) for x in MEASURES} for head in self._others},
            **blame_by_thresholds(self._about, self._hits, self._passed),
        }

    def plot(self) -> "plots.Figure":
        from interp.experiments.attribute.stages.plot import stages_figure

        return stages_figure(self._curves(), self._repairs, self._frame("where the misses happen"))

    def _method(self) -> str:
        return "a record is written into an entry (a pooled window), which is selected, then read"

    def _curves(self) -> list[Curve]:
        return [
            Curve.mean(MEASURES[name], table, self._haystacks) for name, table in self._best.items()
        ]

    @cached_property
    def _repairs(self) -> Repairs | None:
        if not self._settings.get("repairs"):
            return None
        names = [f"{aim}_{repair}" for aim in AIMS for repair in REPAIRS]
        tables = {name: self._table(CLEAN, name) for name in names}
        return Repairs(~self._hits, tables, bool(self._about.get("selects")), self._haystacks)

    @cached_property
    def _hits(self) -> np.ndarray:
        return self._table(CLEAN, "correct") > 0

    @cached_property
    def _by_head(self) -> dict[str, Array]:
        """[head, example, phase] of each measure, and of the lesser of key and value."""
        tables = {x: np.stack([self._table(head, x) for head in self._others]) for x in MEASURES}
        return tables | {"written": np.minimum(tables["key"], tables["value"])}

    @cached_property
    def _bars(self) -> tuple[float, float]:
        """Half of what the head that does most writes and reads, in the median right answer."""
        tables = self._by_head
        carrier = (tables["written"] * tables["read"]).argmax(axis=0)[None]
        hits = self._hits & (self._hits.mean(axis=0) >= _RELIABLE)
        on_hits = [np.take_along_axis(tables[x], carrier, 0)[0][hits] for x in ("written", "read")]
        written, read = (float(np.median(x)) / 2 if len(x) else 0.0 for x in on_hits)
        return written or _BAR_WITHOUT_HITS, read or _BAR_WITHOUT_HITS

    @cached_property
    def _passed(self) -> Array:
        """[head, example, phase]: how many stages in a row the head got past."""
        tables, (written, read) = self._by_head, self._bars
        stages = [tables["written"] >= written, tables["kept"] > 0, tables["read"] >= read]
        return np.cumprod(stages, axis=0).sum(axis=0)

    @cached_property
    def _best(self) -> dict[str, Array]:
        """[example, phase] of each measure, in the head that got furthest."""
        tables = self._by_head
        closeness = (tables["written"] + tables["key"] * (1 + tables["read"]) / 100) / 2
        best = (self._passed + closeness).argmax(axis=0)[None]
        return {name: np.take_along_axis(tables[name], best, 0)[0] for name in MEASURES}

    def _map(self) -> PhaseMap:
        if (repairs := self._repairs) is None:
            rows = {curve.label: curve.value for curve in self._curves()}
            return PhaseMap(rows, "in the head that got furthest (%)", levels=True)
        rows = {name: repairs.share(name) for name in repairs.tried}
        rows |= {f"{name}, control": repairs.share(name, "control") for name in repairs.tried}
        return PhaseMap(rows, "misses that a repair mends (%)", levels=True)

    def _panel(self) -> dict[str, Any]:
        if (repairs := self._repairs) is None:
            reading = "Each row is how far the needle got in that stage, at each phase."
            return map_panel(self._map(), self, Guide("", reading))
        pairs = enumerate(zip(repairs.misses, repairs.blamed, strict=True))
        readouts = [
            f"Phase {phase} has {misses} miss(es)"
            + f", blamed on {stage or 'no stage'}" * bool(misses)
            + "."
            for phase, (misses, stage) in pairs
        ]
        return super()._panel() | {"readouts": readouts}

    def _tables(self) -> list[Table]:
        columns = {"accuracy": self._hits, **self._best}
        means = {name: x.mean(axis=0) for name, x in columns.items()}
        legend = "Key and value are their weights in the entry, and read is the attention to it."
        tables = [self._by_phase(means, "In the head that got furthest, in %:", [legend])]
        if self._repairs and self._repairs.misses.any():
            caption = "The % of misses that each repair mends (and when aimed at another record):"
            tables.append(self._by_phase(self._repairs.columns(), caption))
        return tables

    def _findings(self) -> list[str]:
        return self._repairs.findings() if self._repairs else []
