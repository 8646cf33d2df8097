"""The result of ``interp.audit``: the profile of a user's items, and those that flip."""

from dataclasses import replace
from typing import Any

import pandas as pd

from interp.common.advice import spelled
from interp.common.units import ACCURACY, Units
from interp.results.base import CLEAN, plain
from interp.results.measure import Measurement
from interp.results.summary import Summary, Table, cut_short
from interp.stats.resampling import Array
from interp.stats.threshold import examples_to_decide

_LISTED = 20
_MOST_ITEMS = 1_000_000
_QUOTED = 32
# A check that could judge less than this share of the replies has not passed.
_JUDGED = 0.9
# A model that is hardly ever right has no gap, and has not passed either.
_LEAST_ACCURACY = 0.05


class Audit(Measurement):
    """Without expected answers, accuracy is how often an item gets its commonest reply.

    Attributes:
        limit: The gap that ``passed`` allows, as a fraction; ``None`` for any.
        inconclusive: Whether such a verdict should ``"pass"`` or ``"fail"``; by default it goes by
            the observed gap.
    """

    experiment = "audit"
    _view = ""
    limit: float | None = None
    inconclusive: str | None = None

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
        low, high = self._clean.gap_ci
        if self._unfit or low > self.limit:
            return "failed"
        return "passed" if high <= self.limit else "inconclusive"

    @property
    def passed(self) -> bool:
        """Whether the command exits with 0."""
        if self.verdict != "inconclusive":
            return self.verdict != "failed"
        if self.inconclusive is not None:
            return self.inconclusive == "pass"
        return self.gap <= (self.limit or 0) + 1e-12

    @property
    def items_needed(self) -> int | None:
        """About how many more would settle an inconclusive verdict, if any number would."""
        if self.limit is None or self.verdict != "inconclusive":
            return None
        needed = examples_to_decide(self._clean, self._table(CLEAN), self.limit, _MOST_ITEMS)
        return needed and needed - self.manifest.examples

    def _json(self) -> dict[str, Any]:
        check = {"fail_above": self.limit, "passed": self.passed, "verdict": self.verdict}
        check["items_needed"] = self.items_needed
        return super()._json() | {"flips": self.flips} | check

    @property
    def _units(self) -> Units:
        answered = self.manifest.identity.task["answers"]
        return ACCURACY if answered else replace(ACCURACY, name="usual reply")

    @property
    def _unfit(self) -> str:
        """Why the gap says nothing."""
        if (judged := self.rows.correct.notna().mean()) < _JUDGED:
            return f"only {judged:.0%} of the replies could be judged"
        if repeated := self.manifest.about.get("repeated"):
            return f"in {repeated} item(s) the answer stands more than once; add a fact column"
        if self.manifest.identity.task["answers"] and self.mean < _LEAST_ACCURACY:
            return f"the mean accuracy is {self.mean:.1%}; check the answers and {spelled('match')}"
        return ""

    def _probabilities(self) -> dict[str, Array]:
        return {}

    def _summary(self) -> Summary:
        profile, flips = super()._summary(), self.flips
        count = f"{len(flips)} of {self.manifest.examples} item(s)"
        if self.manifest.identity.task["answers"]:
            never = int((self.rows.groupby("example").correct.max() == 0).sum())
            found = f"The answer flips for {count}" + f", and {never} are never right" * bool(never)
            names = ("item", "wrong at", "right reply", "wrong reply")
        else:
            found = f"No answers were given. The reply changes with the phase for {count}"
            names = ("item", "differs at", "usual reply", "another")
        rows = [
            (
                _short(flip["id"]),
                " ".join(map(str, flip["wrong"])),
                *(repr(_short(flip["replies"][flip[side][0]])) for side in ("right", "wrong")),
            )
            for flip in flips[:_LISTED]
        ]
        table = Table(pd.DataFrame(rows, columns=names), legend=cut_short(_LISTED, len(flips)))
        findings = [*profile.findings, f"{found}."]
        notes = [*profile.notes, *([] if self.limit is None else [self._check()])]
        return Summary(profile.heading, [*profile.tables, table], findings, notes)

    def _check(self) -> str:
        if self._unfit:
            return f"FAILED: {self._unfit}."
        gap = f"the gap of {ACCURACY.number(self.gap)} points {ACCURACY.span(self._clean.gap_ci)}"
        limit = f"the limit of {ACCURACY.number(self.limit or 0)}"
        if self.verdict != "inconclusive":
            return (
                f"Passed: {gap} is within {limit}."
                if self.passed
                else f"FAILED: {gap} is above {limit}."
            )
        more = "No number of items is likely to settle it"
        if self.items_needed is not None:
            more = f"About {self.items_needed:,} more item(s) would settle it"
        rule = "the observed gap"
        if self.inconclusive:
            rule = spelled("inconclusive", self.inconclusive)
        outcome = "it is let through" if self.passed else "it has FAILED"
        return (
            f"The check is inconclusive: {gap} may lie on either side of {limit}. {more}. "
            f"By {rule}, {outcome}."
        )


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED else text[: _QUOTED - 3] + "..."
