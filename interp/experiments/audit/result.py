"""The result of ``interp.audit``: the profile of a user's items, and those that flip."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS
from interp.common.units import ACCURACY, Units
from interp.results.base import CLEAN, plain
from interp.results.measure import Measurement
from interp.results.summary import Table, cut_short
from interp.stats.haystacks import Haystacks
from interp.stats.profile import Profile, paired_profile
from interp.stats.resampling import Array
from interp.stats.threshold import examples_to_decide, gap_at_worst

_LISTED = 20
_MOST_ITEMS = 1_000_000
_QUOTED = 32
# A check that could judge less than this share of some phase's replies has not passed.
_JUDGED = 0.9
# A model that is hardly ever right has no gap, and has not passed either.
_LEAST_ACCURACY = 0.05
# Under a scheme, the least share of items whose answer it must be able to affect.
TOUCHED = 0.9


class Audit(Measurement):
    """Without expected answers, accuracy is how often an item gets its commonest reply.

    Attributes:
        limit: The gap that ``passed`` allows, as a fraction; ``None`` for any.
        inconclusive: Whether such a verdict should ``"pass"`` or ``"fail"``.
    """

    experiment = "audit"
    _view = ""
    shows_prompts = False
    limit: float | None = None
    inconclusive: str = "fail"

    @property
    def flips(self) -> list[dict[str, Any]]:
        """The items that are right at some phases and wrong at others, with their replies."""
        found = []
        for number, rows in self.rows.sort_values("phase").groupby("example"):
            right, wrong = (rows.phase[rows.correct == outcome].tolist() for outcome in (1, 0))
            if right and wrong:
                item = {"id": self.manifest.item_names[number], "example": number}
                found.append(item | {"right": right, "wrong": wrong, "replies": [*rows.reply]})
        return list(plain(found))

    @property
    def verdict(self) -> str | None:
        """``passed``, ``failed`` or ``inconclusive``, by the gap's interval, if a limit is set."""
        if self.limit is None:
            return None
        if self._unfit or self._evidence.gap_ci[0] > self.limit:
            return "failed"
        return "passed" if self._largest_gap[0] <= self.limit else "inconclusive"

    @property
    def passed(self) -> bool:
        """Whether the command exits with 0."""
        if self.verdict == "inconclusive":
            return self.inconclusive == "pass"
        return self.verdict != "failed"

    @property
    def items_needed(self) -> int | None:
        """About how many more would settle an inconclusive verdict, if any number would."""
        if self.limit is None or self.verdict != "inconclusive":
            return None
        if self._evidence.gap_ci[1] <= self.limit:  # It is not for want of items.
            return None
        needed = examples_to_decide(
            self._evidence, self._distinct, self.limit, _MOST_ITEMS, self._documents
        )
        return needed and needed - len(self._distinct)

    @property
    def documents_needed(self) -> int | None:
        """Where items share documents, on how many new ones like these those items must be."""
        if not self._documents or (items := self.items_needed) is None:
            return None
        return math.ceil(items * len(self._documents) / len(self._distinct))

    def _json(self) -> dict[str, Any]:
        check = {"fail_above": self.limit, "passed": self.passed, "verdict": self.verdict}
        check["items_needed"] = self.items_needed
        if self.manifest.haystacks:
            check["documents_needed"] = self.documents_needed
        return super()._json() | {"flips": self.flips} | check

    @property
    def _units(self) -> Units:
        answered = self.manifest.identity.task["answers"]
        return ACCURACY if answered else replace(ACCURACY, name="usual reply")

    @cached_property
    def _distinct(self) -> Array:
        """[item, phase], without the items that repeat an earlier prompt."""
        return self._table(CLEAN)[self._is_new]

    @property
    def _is_new(self) -> np.ndarray:
        return ~np.isin(range(self.manifest.examples), self._about.get("copies", []))

    @cached_property
    def _documents(self) -> Haystacks:
        """Those of the distinct items. With too few, the verdict is on these documents only."""
        return self._haystacks.among(self._is_new)

    @cached_property
    def _evidence(self) -> Profile:
        return paired_profile(self._distinct, True, haystacks=self._documents)

    @cached_property
    def _largest_gap(self) -> tuple[float, str]:
        """The most that the rows leave possible, and what lifts it above the gap's interval."""
        task, largest, causes = self.manifest.identity.task, self._evidence.gap_ci[1], []
        if (worst := gap_at_worst(self._distinct, self._documents)) > largest:
            largest = worst
            causes.append("the unjudged replies may be the wrong ones")
        # Such items are weak at different phases, which their average hides.
        lost = min(task.get("unlocated", 0), len(self.flips)) * (task.get("shift") != "question")
        if lost:
            largest += lost / len(self._distinct)
            causes.append("items whose fact was not found have no common phase (add a fact column)")
        return min(1.0, float(largest)), ", and ".join(causes)

    @property
    def _untouched(self) -> str:
        if "touched" not in self.rows:
            return ""
        if (share := self.rows.groupby("example").touched.max().mean()) >= TOUCHED:
            return ""
        return (
            f"the scheme could affect the answer of only {share:.0%} of the items, since the "
            'others came from dense attention; use cut="document"'
        )

    @property
    def _unfit(self) -> str:
        """Why the gap says nothing."""
        manifest, judged = self.manifest, np.isfinite(self._distinct).mean(axis=0)
        if judged.min() < _JUDGED:
            share = f"{math.floor(100 * judged.min())}%"
            return f"only {share} of the replies at phase {judged.argmin()} could be judged"
        if self._untouched:
            return self._untouched
        if repeated := manifest.about.get("repeated"):
            return f"in {repeated} item(s) the answer stands more than once; add a fact column"
        stride = min((x.stride for x in manifest.geometry if x.stride > 1), default=1)
        if manifest.modulus % stride and stride <= MAX_MODULUS:
            return (
                f"{manifest.modulus} phases cannot show the gap of a stride of {stride}; "
                f"use {spelled('modulus', stride)}"
            )
        best = self._clean.value.max()
        if manifest.identity.task["answers"] and (
            self.mean < _LEAST_ACCURACY or best <= (self.limit or 0) < 1
        ):
            return (
                f"the mean accuracy is {self.mean:.1%}, and the best phase's {best:.1%}, which "
                f"leaves no room for a gap; check the answers and {spelled('match')}"
            )
        return ""

    def _probabilities(self) -> dict[str, Array]:
        return {}

    def _findings(self) -> list[str]:
        count = f"{len(self.flips)} of {self.manifest.examples} item(s)"
        found = f"No answers were given. The reply changes with the phase for {count}"
        if self.manifest.identity.task["answers"]:
            never = int((self.rows.groupby("example").correct.max() == 0).sum())
            found = f"The answer flips for {count}" + f", and {never} are never right" * bool(never)
        findings = [*super()._findings(), f"{found}."]
        if self._untouched and self.limit is None:
            findings.append(f"No gap could show: {self._untouched}.")
        return findings

    def _tables(self) -> list[Table]:
        flips, names = self.flips, ("item", "differs at", "usual reply", "another")
        if self.manifest.identity.task["answers"]:
            names = ("item", "wrong at", "right reply", "wrong reply")
        rows = [
            (
                _short(flip["id"]),
                " ".join(map(str, flip["wrong"])),
                *(repr(_short(flip["replies"][flip[side][0]])) for side in ("right", "wrong")),
            )
            for flip in flips[:_LISTED]
        ]
        table = Table(pd.DataFrame(rows, columns=names), legend=cut_short(_LISTED, len(flips)))
        return [*super()._tables(), table]

    def _notes(self) -> list[str]:
        return super()._notes() + ([] if self.limit is None else [self._check()])

    def _check(self) -> str:
        if self._unfit:
            return f"FAILED: {self._unfit}."
        profile, (largest, causes) = self._evidence, self._largest_gap
        gap = f"the gap of {ACCURACY.number(profile.gap)} points {ACCURACY.span(profile.gap_ci)}"
        if len(self._distinct) < self.manifest.examples:
            gap += f" over {len(self._distinct)} distinct prompt(s)"
        if self._scope():
            gap += f" on these {len({*self.manifest.haystacks})} document(s)"
        limit = f"the limit of {ACCURACY.number(self.limit or 0)}"
        if self.verdict != "inconclusive":
            return (
                f"Passed: {gap} is within {limit}."
                if self.passed
                else f"FAILED: {gap} is above {limit}."
            )
        outcome = f"Let through by {spelled('inconclusive', 'pass')}" if self.passed else "FAILED"
        said = [
            f"{outcome}: the check is inconclusive, since {gap} may lie on either side of {limit}."
        ]
        if causes:
            said.append(f"It may reach {ACCURACY.number(largest)}: {causes}.")
        if (documents := self.documents_needed) is not None:
            said.append(f"About {documents:,} more document(s) like these would settle it.")
        elif self.items_needed is not None:
            where = " on them" * bool(self._scope())
            said.append(f"About {self.items_needed:,} more item(s){where} would settle it.")
        elif not causes:
            said.append("No number of items is likely to settle it.")
        return " ".join(said)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED else text[: _QUOTED - 3] + "..."
