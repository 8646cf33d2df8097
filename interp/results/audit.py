"""The result of ``interp.audit``: the profile of a user's items, and those that flip."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from interp.common.units import ACCURACY, Units
from interp.results.base import Block, plain
from interp.results.measure import Measurement
from interp.stats.resampling import Array

_LISTED = 20
_QUOTED = 32
# A check that could judge less than this share of the replies has not passed.
_JUDGED = 0.9


class Audit(Measurement):
    """Without expected answers, accuracy is how often an item gets its commonest reply.

    Attributes:
        limit: The gap that ``passed`` allows, as a fraction; ``None`` for any.
    """

    experiment = "audit"
    limit: float | None = None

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
    def passed(self) -> bool:
        return self.limit is None or (self.gap <= self.limit + 1e-12 and self._judged >= _JUDGED)

    def to_dict(self) -> dict[str, Any]:
        check = {"fail_above": self.limit, "passed": self.passed}
        return super().to_dict() | {"flips": self.flips} | check

    @property
    def _units(self) -> Units:
        answered = self.manifest.identity.task["answers"]
        return ACCURACY if answered else replace(ACCURACY, name="usual reply")

    @property
    def _judged(self) -> float:
        return float(self.rows.correct.notna().mean())

    def _probabilities(self) -> dict[str, Array]:
        return {}

    def _blocks(self) -> Sequence[Block]:
        flips, answered = self.flips, self.manifest.identity.task["answers"]
        count = f"{len(flips)} of {self.manifest.examples} item(s)"
        if answered:
            never = int((self.rows.groupby("example").correct.max() == 0).sum())
            lead = f"The answer flips for {count}"
            if never:
                lead += f", and {never} are never right"
        else:
            lead = f"No answers were given. The reply changes with the phase for {count}"
        blocks = [
            *super()._blocks(),
            lead + (f"; the first {_LISTED}:" if len(flips) > _LISTED else ":" if flips else "."),
        ]
        names = (
            ("wrong at", "right reply", "wrong reply")
            if answered
            else ("differs at", "usual reply", "another")
        )
        table = [
            (
                _short(flip["id"]),
                " ".join(map(str, flip["wrong"])),
                *(repr(_short(flip["replies"][flip[side][0]])) for side in ("right", "wrong")),
            )
            for flip in flips[:_LISTED]
        ]
        if flips:
            blocks.append(pd.DataFrame(table, columns=["item", *names]))
        return blocks if self.limit is None else [*blocks, self._check()]

    def _check(self) -> str:
        gap, limit = ACCURACY.number(self.gap), ACCURACY.number(self.limit or 0)
        if self._judged < _JUDGED:
            return f"FAILED: only {self._judged:.0%} of the replies could be judged."
        words = ("Passed", "within") if self.passed else ("FAILED", "above")
        return f"{words[0]}: the gap of {gap} points is {words[1]} the limit of {limit}."


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED else text[: _QUOTED - 3] + "..."
