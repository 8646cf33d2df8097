"""Which repair mends the misses at each phase."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from interp.common.units import ACCURACY
from interp.stats.effects import paired_effects
from interp.stats.haystacks import Haystacks
from interp.stats.profile import share_intervals
from interp.stats.resampling import Array

REPAIRS = ("writing", "selecting", "reading")
# At the needle, and at another record.
AIMS = ("mended", "control")
# A later repair can make up for an earlier fault, so it is blamed only if it mends this much more.
_MARGIN = 0.1
_FEW = 20


class Repairs:
    """From tables [example, phase]: the misses, and those that each aim and repair mends."""

    def __init__(
        self, missed: np.ndarray, tables: Mapping[str, Array], selects: bool, haystacks: Haystacks
    ) -> None:
        self.tried = [repair for repair in REPAIRS if selects or repair != "selecting"]
        self.misses, self._tables = missed.sum(axis=0), tables
        self._missed, self._haystacks = missed, haystacks

    def share(self, repair: str, aim: str = "mended") -> Array:
        """Of each phase's misses; NaN where there are none."""
        return np.asarray(self._count(repair, aim) / np.where(self.misses, self.misses, np.nan))

    @cached_property
    def blamed(self) -> list[str | None]:
        """For each phase, among the repairs that detectably beat their control, the earliest that
        is near the best."""
        gains = [self._tables[f"mended_{x}"] - self._tables[f"control_{x}"] for x in REPAIRS]
        effects = paired_effects(np.stack(gains, axis=1), True, self._haystacks)
        gain = effects.significant * np.sum(gains, axis=1) / self.misses.clip(min=1)
        good = (gain > 0) & (gain >= gain.max(axis=0) - _MARGIN)
        return [REPAIRS[phase.argmax()] if phase.any() else None for phase in good.T]

    def to_dict(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"misses": self.misses, "blamed": self.blamed}
        for repair in REPAIRS:
            summary[repair] = {}
            for aim in AIMS:
                ci = share_intervals(self._tables[f"{aim}_{repair}"], self._missed, self._haystacks)
                summary[repair][aim] = self.share(repair, aim)
                summary[repair][f"{aim}_ci"] = np.where(self.misses[:, None], ci, np.nan)
        return summary | {"finding": "\n".join(self.findings())}

    def findings(self) -> list[str]:
        if not self.misses.any():
            return ["There are no misses."]
        sentences = []
        for repair in (*REPAIRS, None):
            phases = np.flatnonzero((np.array(self.blamed) == repair) & (self.misses > 0))
            if not len(phases):
                continue
            where, count = f"phase(s) {', '.join(map(str, phases))}", self.misses[phases].sum()
            if repair is None:
                few = "; there may be too few to tell" if self.misses[phases].min() < _FEW else ""
                why = few or "; they may be lost downstream"
                sentences.append(
                    f"No repair detectably mends the {count} miss(es) at {where}{why}."
                )
                continue
            mended, control = (self._count(repair, aim)[phases].sum() / count for aim in AIMS)
            sentences.append(
                f"The misses at {where} are blamed on {repair}: that repair mends {mended:.0%} of "
                f"{count}, and {control:.0%} when aimed at another record."
            )
        return sentences

    def columns(self) -> dict[str, Any]:
        table: dict[str, Any] = {"misses": self.misses}
        for repair in self.tried:
            pairs = zip(*(self.share(repair, aim) for aim in AIMS), strict=True)
            table[repair] = [
                "-" if np.isnan(x) else f"{ACCURACY.number(x)} ({ACCURACY.number(control)})"
                for x, control in pairs
            ]
        return table | {"blamed on": [repair or "-" for repair in self.blamed]}

    def _count(self, repair: str, aim: str) -> Array:
        return np.asarray(self._tables[f"{aim}_{repair}"].sum(axis=0))
