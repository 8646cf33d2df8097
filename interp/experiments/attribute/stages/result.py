"""Where a miss happened: in writing the needle, selecting its entry, or reading it."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.units import ACCURACY
from interp.experiments.attribute.repairs.result import AIMS, REPAIRS, Repairs
from interp.results.base import CLEAN, Result, plain
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table
from interp.stats.profile import wilson
from interp.stats.resampling import Array, bootstrap_means, interval

STAGES = ("writing", "selecting", "reading", "downstream")
_NO_REPAIRS = "This result has no repairs, so it blames no stage: run it again into a new folder."
_OLD_RULE = (
    "These repairs follow an old rule, which blames later faults on writing too: run it again into "
    "a new folder."
)
MEASURES = {
    "key": "key written",
    "value": "value written",
    "kept": "entry kept",
    "read": "entry read",
}
# Only at a phase this accurate are right answers more than luck, and so fit to set the bars.
_RELIABLE = 0.25
_BAR_WITHOUT_HITS = 0.25


class Stages(Result):
    """Each miss is blamed on the stage whose repair mends it."""

    experiment = "attribute stages"
    _terms = ("Gate", "Entry")
    _view = "attribution"

    @property
    def blame(self) -> dict[str, Array]:
        """For each stage, the share of prompts that miss and whose needle got no further."""
        return {stage: self._lost(i).mean(axis=0) for i, stage in enumerate(STAGES)}

    @property
    def repairs(self) -> dict[str, Any] | None:
        """The share of misses that each repair mends; ``None`` in a result saved without them."""
        return None if self._repairs is None else dict(plain(self._repairs.to_dict()))

    def _json(self) -> dict[str, Any]:
        n = np.full(self.manifest.modulus, self.manifest.examples)
        summary = {
            "modulus": self.manifest.modulus,
            "notes": self.manifest.notes,
            "accuracy": self._hits.mean(axis=0),
            "repairs": self.repairs,
            "bars": dict(zip(("written", "read"), self._bars, strict=True)),
            "blame": self.blame,
            "blame_ci": {s: wilson(self._lost(i).sum(axis=0), n) for i, s in enumerate(STAGES)},
            "best_head": {
                name: {"value": table.mean(axis=0), "ci": interval(bootstrap_means(table))}
                for name, table in self._best.items()
            },
            "heads": {
                head: {name: self._table(head, name).mean(axis=0) for name in MEASURES}
                for head in self.manifest.identity.conditions[1:]
            },
        }
        return summary

    def plot(self) -> "plots.Figure":
        from interp.experiments.attribute.stages.plot import stages_figure

        best = self.to_dict()["best_head"]
        curves = [
            plots.Curve(MEASURES[name], *map(np.array, x.values())) for name, x in best.items()
        ]
        title = f"{self.manifest.title}: where the misses happen"
        return stages_figure(curves, self._repairs, self.manifest.boundaries, title)

    @cached_property
    def _repairs(self) -> Repairs | None:
        if not self.manifest.identity.settings.get("repairs"):
            return None
        names = [f"{aim}_{repair}" for aim in AIMS for repair in REPAIRS]
        tables = {name: self._table(CLEAN, name) for name in names}
        return Repairs(~self._hits, tables, bool(self.manifest.about.get("selects")))

    @cached_property
    def _hits(self) -> np.ndarray:
        return self._table(CLEAN, "correct") > 0

    @cached_property
    def _by_head(self) -> dict[str, Array]:
        """[head, example, phase] of each measure, and of the lesser of key and value."""
        heads = self.manifest.identity.conditions[1:]
        tables = {name: np.stack([self._table(head, name) for head in heads]) for name in MEASURES}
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

    def _lost(self, stage: int) -> np.ndarray:
        return ~self._hits & (self._passed.max(axis=0) == stage)

    def _panel(self) -> dict[str, Any]:
        if (repairs := self._repairs) is None:
            rows = {MEASURES[name]: table.mean(axis=0) for name, table in self._best.items()}
            return phase_map(self, rows, "in the head that got furthest (%)", signed=False)
        rows = {name: repairs.share(name) for name in repairs.tried}
        rows |= {f"{name}, control": repairs.share(name, "control") for name in repairs.tried}
        return phase_map(self, rows, "misses that a repair mends (%)", signed=False)

    def _summary(self) -> Summary:
        phases, columns = self._phase_labels(), {"accuracy": self._hits, **self._best}
        cells = {name: map(ACCURACY.number, x.mean(axis=0)) for name, x in columns.items()}
        table = Table({"phase": phases, **cells})
        heading = self._heading(
            "In the head that got furthest: gate weight on the key and on its value, entry kept, "
            "attention to it; all in %"
        )
        if (repairs := self._repairs) is None:
            return Summary(heading, [table], notes=[_NO_REPAIRS])
        notes = [_OLD_RULE] if self.manifest.identity.settings["repairs"] is True else []
        return Summary(heading, [table, repairs.table(phases)], repairs.findings(), notes)
