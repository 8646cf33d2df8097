"""Where a miss happened: in writing the needle, selecting its entry, or reading it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.units import ACCURACY
from interp.experiments.attribute.repairs.result import AIMS, REPAIRS, Repairs
from interp.results.base import CLEAN, Block, Result, plain
from interp.stats.profile import wilson
from interp.stats.resampling import Array, bootstrap_means, interval

STAGES = ("writing", "selecting", "reading", "downstream")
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
    """``repairs`` blames a miss by what mends it, and ``blame`` by how far the needle got."""

    experiment = "attribute stages"

    @property
    def blame(self) -> dict[str, Array]:
        """For each stage, the share of each phase's prompts that were lost there."""
        return {stage: self._lost(i).mean(axis=0) for i, stage in enumerate(STAGES)}

    @property
    def repairs(self) -> dict[str, Any] | None:
        """The share of misses that each repair mends; ``None`` in a result saved without them."""
        return None if self._repairs is None else dict(plain(self._repairs.to_dict()))

    def to_dict(self) -> dict[str, Any]:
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
        return dict(plain(summary))

    def plot(self) -> "plots.Figure":
        from interp.experiments.attribute.stages.plot import repairs_figure, stages_figure

        best = self.to_dict()["best_head"]
        curves = [
            plots.Curve(MEASURES[name], *map(np.array, x.values())) for name, x in best.items()
        ]
        title = f"{self.manifest.title}: where the misses happen"
        if (repairs := self._repairs) is not None:
            bars = {name: repairs.share(name) for name in repairs.tried}
            controls = {name: repairs.share(name, "control") for name in repairs.tried}
            return repairs_figure(
                curves, bars, controls, repairs.misses, self.manifest.boundaries, title
            )
        return stages_figure(curves, self.blame, self.manifest.boundaries, title)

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

    def _blocks(self) -> Sequence[Block]:
        columns = {"accuracy": self._hits.mean(axis=0)}
        columns |= {name: table.mean(axis=0) for name, table in self._best.items()}
        if self._repairs is None:
            columns |= {f"lost {stage}": share for stage, share in self.blame.items()}
        table = {name: [*map(ACCURACY.number, values)] for name, values in columns.items()}
        phases = self._phase_labels()
        return [
            f"{self._heading()}\nIn the head that got furthest: gate weight on the key and on its "
            "value, entry kept, attention to it; all in %",
            pd.DataFrame({"phase": phases, **table}),
            *([self._by_bars()] if self._repairs is None else self._repairs.blocks(phases)),
            *([_OLD_RULE] if self.manifest.identity.settings.get("repairs") is True else []),
        ]

    def _by_bars(self) -> str:
        lost = {stage: share.sum() for stage, share in self.blame.items() if share.any()}
        shares = ", ".join(f"{x / sum(lost.values()):.0%} {stage}" for stage, x in lost.items())
        found = f"Where the misses were lost: {shares}." if lost else "There are no misses."
        written, read = map(ACCURACY.number, self._bars)
        return (
            f"{found}\nWritten means at least {written}% of both key and value, and read at least "
            f"{read}% of a head's attention.\nThis result has no repairs: to test that blame, run "
            "it again into a new folder."
        )
