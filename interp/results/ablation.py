"""The result of ``interp.ablate``: what each knockout costs at each phase."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp.results.base import CLEAN, Block, Result, plain
from interp.results.findings import describe_effect
from interp.results.measurement import Measurement
from interp.stats.effects import Effects, paired_effects
from interp.stats.profile import paired_profile
from interp.stats.resampling import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# More knockouts than this are ranked and mapped, not shown one by one.
_SHOWN_SINGLY = 3
_RANKED = 12


class Ablation(Result):
    """Clean and ablated scores by phase, paired on the same prompts."""

    experiment = "ablate"

    @property
    def heads(self) -> tuple[str, ...]:
        """The knockouts, in the order in which they were asked for."""
        return self.manifest.identity.conditions[1:]

    @cached_property
    def clean(self) -> Measurement:
        """The profile with nothing knocked out, as a result of its own."""
        identity = self.manifest.identity.model_copy(
            update={"experiment": Measurement.experiment, "conditions": (CLEAN,), "settings": {}}
        )
        manifest = self.manifest.model_copy(update={"identity": identity})
        return Measurement(manifest, self.rows[self.rows.condition == CLEAN])

    @property
    def change(self) -> dict[str, Array]:
        """For each knockout, ablated minus clean at each phase."""
        return dict(zip(self.heads, self._effects.change, strict=True))

    def ranking(self) -> list[str]:
        """Knockouts with a detectable effect first, then by their largest change at any phase."""
        effects = self._effects
        order = np.lexsort([-np.abs(effects.change).max(axis=1), ~effects.detected])
        return [self.heads[i] for i in order]

    def to_dict(self) -> dict[str, Any]:
        effects, clean = self._effects, self.clean.accuracy
        knockouts = {}
        for i, name in enumerate(self.heads):
            accuracy = self._table(name, "correct").mean(axis=0)
            knockouts[name] = {
                "accuracy": accuracy,
                "relative_change": accuracy / np.where(clean > 0, clean, np.nan) - 1,
                "value": self._table(name).mean(axis=0),
                "change": effects.change[i],
                "change_ci": effects.change_ci[i],
                "p_adjusted": effects.p_value[i],
                "mean_change": effects.mean_change[i],
                "detected": effects.detected[i],
            }
        summary = {
            **self.manifest.identity.settings,
            "metric": self.manifest.metric,
            "clean": self.clean.to_dict(),
            "knockouts": knockouts,
            "ranking": self.ranking(),
            "tests": effects.tests,
            "finding": self._finding(self.ranking()[0]),
        }
        return dict(plain(summary))

    def plot(self) -> "Figure":
        from interp.plots.maps import head_map_figure
        from interp.plots.profiles import Curve, change_figure

        units, effects, manifest = self._units, self._effects, self.manifest
        title = f"{manifest.model_name}: {self._method()}"
        clean = Curve(CLEAN, self.clean._clean.value, self.clean._clean.ci)
        if len(self.heads) > _SHOWN_SINGLY:
            return head_map_figure(
                clean, self.change, effects.significant, units, manifest.boundaries, title
            )
        levels, changes = [clean], []
        for i, name in enumerate(self.heads):
            profile = paired_profile(self._table(name), units.proportion)
            levels.append(Curve(f"without {name}", profile.value, profile.ci))
            changes.append(Curve(name, effects.change[i], effects.change_ci[i]))
        return change_figure(levels, changes, units, manifest.boundaries, title)

    @cached_property
    def _effects(self) -> Effects:
        differences = [self._table(name) - self._table(CLEAN) for name in self.heads]
        return paired_effects(np.stack(differences, axis=1), self._units.proportion)

    def _blocks(self) -> Sequence[Block]:
        blocks: list[Block] = [f"{self._heading()}\n{self._method().capitalize()}; {self._unit()}"]
        if len(self.heads) > _SHOWN_SINGLY:
            blocks += [self._ranked(), self._tally() + "\n" + self._finding(self.ranking()[0])]
        else:
            for name in self.heads:
                blocks += [self._side_by_side(name), self._finding(name)]
        if warnings := self.clean.warnings():
            blocks.append("\n".join(warnings))
        return blocks

    def _method(self) -> str:
        settings = self.manifest.identity.settings
        last = settings["positions"]
        where = {1: "the final position", None: "every position"}.get(last)
        frozen = ", selection frozen" if "selection" in settings else ""
        return f"{settings['mode']} ablation at {where or f'the last {last} positions'}{frozen}"

    def _unit(self) -> str:
        if self.manifest.identity.settings["unit"] == "kv":
            return "a head is a KV head with its query heads"
        return "a head is a query head"

    def _side_by_side(self, name: str) -> pd.DataFrame:
        units, effects, i = self._units, self._effects, self.heads.index(name)
        columns = {
            "phase": self._phase_labels(),
            f"clean {units.level}": [units.number(x) for x in self._table(CLEAN).mean(axis=0)],
            f"without {name}": [units.number(x) for x in self._table(name).mean(axis=0)],
            "change": [units.number(x, signed=True) for x in effects.change[i]],
            "95% interval": [units.span(x, signed=True) for x in effects.change_ci[i]],
        }
        return pd.DataFrame(columns)

    def _ranked(self) -> pd.DataFrame:
        units, effects = self._units, self._effects
        rows = []
        for name in self.ranking()[:_RANKED]:
            i = self.heads.index(name)
            peak = int(np.abs(effects.change[i]).argmax())
            phases = ",".join(map(str, np.flatnonzero(effects.significant[i])))
            rows.append(
                {
                    "knockout": name,
                    "largest change": units.number(effects.change[i, peak], signed=True),
                    "95% interval": units.span(effects.change_ci[i, peak], signed=True),
                    "at phase": peak,
                    "mean change": units.number(effects.mean_change[i], signed=True),
                    "detected at": phases or ("the mean" if effects.detected[i] else "none"),
                }
            )
        return pd.DataFrame(rows)

    def _tally(self) -> str:
        effects, count = self._effects, len(self.heads)
        shown = f" The first {_RANKED} are shown; --json has all." if count > _RANKED else ""
        return (
            f"{effects.detected.sum()} of {count} knockouts have a detectable effect "
            f"(Holm's correction over {effects.tests} tests).{shown}"
        )

    def _finding(self, name: str) -> str:
        differences = self._table(name) - self._table(CLEAN)
        return describe_effect(
            f"Knocking out {name}", self._effects, self.heads.index(name), differences, self._units
        )
