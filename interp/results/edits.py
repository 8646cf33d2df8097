"""The second shape of result: what each of some edits changes at each phase."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from interp import plots
from interp.common.units import Units
from interp.plots.data import Curve, PhaseMap
from interp.results.base import CLEAN
from interp.results.measure import Paired
from interp.results.panels import Guide, map_panel
from interp.results.summary import Table, cells, cut_short
from interp.stats.effects import Effects, unevenness_p
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import ALPHA, Array

# More edits than this are ranked and mapped, not shown one by one.
_SHOWN_SINGLY = 3
_RANKED = 12
_NAMED_PHASES = 4
# With fewer examples, a sign test cannot reach 5%.
_FEWEST_TO_TEST = 6
_VISIBLE = 0.005


class EditResult(Paired):
    """Clean and edited scores by phase, for many edits."""

    _view = "attribution"
    _guide: ClassVar[Guide] = Guide(
        "Each edit was scored on the same prompts as the unchanged model.",
        "Each row is one edit's change in the score at each phase. Red is a loss, and blue a gain.",
    )
    # What one edit is called, what --json calls them all, and how a sentence on one starts.
    _noun: ClassVar[str] = "edit"
    _key: ClassVar[str] = "edits"
    _verb: ClassVar[str] = "The edit"

    @property
    def heads(self) -> tuple[str, ...]:
        """The edits, in the order in which they were asked for."""
        return self._others

    @property
    def change(self) -> dict[str, Array]:
        """For each edit, edited minus clean at each phase."""
        return dict(zip(self.heads, self._effects.change, strict=True))

    def ranking(self) -> list[str]:
        """Edits with a detectable effect first, then by their largest change at any phase."""
        effects = self._effects
        order = np.lexsort([-np.abs(effects.change).max(axis=1), ~effects.detected])
        return [self.heads[i] for i in order]

    def _json(self) -> dict[str, Any]:
        return super()._json() | {
            self._key: {name: self._edit_json(i, name) for i, name in enumerate(self.heads)},
            "ranking": self.ranking(),
            "tests": self._effects.tests,
            "null": "an example is as likely to gain as to lose",
            "finding": self._finding(self.ranking()[0]),
        }

    def _edit_json(self, i: int, name: str) -> dict[str, Any]:
        effects, clean, accuracy = self._effects, self.clean.accuracy, self._mean(name, "correct")
        return {
            "accuracy": accuracy,
            "relative_change": accuracy / np.where(clean > 0, clean, np.nan) - 1,
            "value": self._mean(name),
            "change": effects.change[i],
            "change_ci": effects.change_ci[i],
            "p_adjusted": effects.p_value[i],
            "mean_change": effects.mean_change[i],
            "detected": effects.detected[i],
            **(straddles.to_dict() if (straddles := self._straddles(name)) else {}),
        }

    def plot(self) -> "plots.Figure":
        levels = [self._curve(CLEAN)]
        if len(self.heads) > _SHOWN_SINGLY:
            return plots.head_map_figure(levels, self._map(), self._frame())
        levels += [self._curve(name)._replace(label=self._edited(name)) for name in self.heads]
        changes = [*map(Curve, self.heads, self._effects.change, self._effects.change_ci)]
        return self._shaded(plots.change_figure(levels, changes, self._frame()))

    def _map(self) -> PhaseMap:
        label = f"change in {self._units.name} ({self._units.difference})"
        return PhaseMap(self.change, label, "largest", self._effects.significant)

    def _panel(self) -> dict[str, Any]:
        return map_panel(self._map(), self, self._guide)

    def _subject(self) -> str:
        first, more = self.heads[0], len(self.heads) - 1
        if not first.startswith("L"):
            return ""
        return " ".join(self.heads) if more < _SHOWN_SINGLY else f"{first} and {more} more"

    def _tables(self) -> list[Table]:
        if len(self.heads) > _SHOWN_SINGLY:
            return [Table(self._ranked(), legend=cut_short(_RANKED, len(self.heads)))]
        first, *others = map(self._side_by_side, self.heads)
        first.legend = [f"Clean is with no {self._noun}."]
        return [first, *others, self._straddling_table()]

    def _findings(self) -> list[str]:
        if len(self.heads) <= _SHOWN_SINGLY:
            return [*map(self._finding, self.heads), *self._straddling()]
        tests = "sign tests" + f" and t-tests over {self._haystack_noun}s" * bool(self._haystacks)
        tally = (
            f"{self._effects.detected.sum()} of {len(self.heads)} {self._key} have a detectable "
            f"effect ({tests}, with Holm's correction over {self._effects.tests})."
        )
        return [tally, self._finding(self.ranking()[0]), *self._straddling()]

    def _straddling_table(self) -> Table:
        """What straddling costs the clean run, and under each edit."""
        names = {CLEAN: CLEAN} | {name: self._edited(name) for name in self.heads}
        found = {label: self._straddles(name) for name, label in names.items()}
        return Table([{"": label, **x.cells()} for label, x in found.items() if x and x.cells()])

    def _edited(self, name: str) -> str:
        return name

    def _action(self, name: str) -> str:
        return f"{self._verb} {name}"

    def _side_by_side(self, name: str) -> Table:
        units, effects, i = self._units, self._effects, self.heads.index(name)
        columns = {
            f"clean {units.level}": self._mean(CLEAN),
            self._edited(name): self._mean(name),
            "change": cells(effects.change[i], units, signed=True),
            "95% interval": cells(effects.change_ci[i], units, signed=True),
        }
        return self._by_phase(columns)

    def _ranked(self) -> pd.DataFrame:
        units, effects = self._units, self._effects
        rows = []
        for name in self.ranking()[:_RANKED]:
            i = self.heads.index(name)
            peak = int(np.abs(effects.change[i]).argmax())
            phases = ",".join(map(str, np.flatnonzero(effects.significant[i])))
            rows.append(
                {
                    self._noun: name,
                    "largest change": units.number(effects.change[i, peak], signed=True),
                    "95% interval": units.span(effects.change_ci[i, peak], signed=True),
                    "at phase": peak,
                    "mean change": units.number(effects.mean_change[i], signed=True),
                    "detected at": phases or ("the mean" if effects.detected[i] else "none"),
                }
            )
        return pd.DataFrame(rows)

    def _finding(self, name: str) -> str:
        i = self.heads.index(name)
        changes = self._changes[:, i]
        return describe_effect(
            self._action(name), self._effects, i, changes, self._units, self._haystacks
        )


def describe_effect(
    subject: str,
    effects: Effects,
    index: int,
    differences: Array,
    units: Units,
    haystacks: Haystacks = UNSHARED,
) -> str:
    """Describe row ``index`` of ``effects``, whose ``differences`` are [example, phase].

    An effect that is significant at one phase and not at another need not differ between them,
    so phases are named only if a test of that difference passes too.
    """
    change = effects.change[index]

    def size(value: float) -> str:
        return f"{units.number(abs(value))} {units.difference}"

    def verb(value: float) -> str:
        return "costs" if value < 0 else "gains"

    moved = np.flatnonzero(np.abs(change) >= _VISIBLE)
    if not effects.detected[index] and len(differences) < _FEWEST_TO_TEST and len(moved):
        peak = int(np.abs(change).argmax())
        return (
            f"{subject} changes the score at {len(moved)} phase(s); at phase {peak} it "
            f"{verb(change[peak])} {size(change[peak])}. That holds for these {len(differences)} "
            "example(s), which are too few to test."
        )
    if not effects.detected[index]:
        bound = np.abs(effects.change_ci[index]).max()
        return f"{subject} has no detectable effect (every interval lies within {size(bound)})."
    mean = effects.mean_change[index]
    average = f"{subject} {verb(mean)} {size(mean)} on average"
    if unevenness_p(differences, haystacks) > ALPHA:
        return f"{average}, with no detectable difference between phases."
    phases = sorted(np.flatnonzero(effects.significant[index]), key=lambda p: change[p])
    if not 0 < len(phases) <= min(_NAMED_PHASES, len(change) - 1):
        peak = int(np.abs(change).argmax())
        return f"{average}, unevenly: at phase {peak} it {verb(change[peak])} {size(change[peak])}."
    parts, said = [], ""
    for phase in phases:
        word = verb(change[phase])
        parts.append(f"{'' if word == said else f'{word} '}{size(change[phase])} at phase {phase}")
        said = word
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"{subject} {listed}; no other phase changes detectably."
