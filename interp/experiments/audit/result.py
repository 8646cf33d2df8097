"""The result of ``interp.audit``: the profile of a user's items, and those that flip."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS
from interp.common.units import ACCURACY, Units
from interp.errors import InterpError
from interp.experiments.audit.loss import Loss
from interp.results.base import CLEAN, plain
from interp.results.measure import Measurement
from interp.results.presses import dropped_nothing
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


class _Check(NamedTuple):
    """A figure, which may lie from ``low`` to ``high``, against its limit.

    Attributes:
        unfit: Why it says nothing.
        items: About how many in all would settle it.
        causes: What lifts ``high`` above the figure's interval.
    """

    figure: str
    limit: float
    low: float
    high: float
    unfit: str
    items: Callable[[], int | None]
    causes: str = ""

    @property
    def verdict(self) -> str:
        if self.unfit or self.low > self.limit:
            return "failed"
        return "passed" if self.high <= self.limit else "inconclusive"


class Audit(Measurement):
    """Without expected answers, accuracy is how often an item gets its commonest reply.

    Attributes:
        limit: The gap that ``passed`` allows, as a fraction; ``None`` for any.
        loss_limit: The same for the fall in the mean, against the dense model.
        inconclusive: Whether such a verdict should ``"pass"`` or ``"fail"``.
    """

    experiment = "audit"
    _view = ""
    shows_prompts = False
    limit: float | None = None
    loss_limit: float | None = None
    inconclusive: str = "fail"

    @property
    def flips(self) -> list[dict[str, Any]]:
        """The items that are right at some phases and wrong at others, with their replies."""
        return [item for item in self._missed() if item["right"]]

    @property
    def never_right(self) -> list[dict[str, Any]]:
        """The items that are right at no phase, judged or not, in the form of ``flips``."""
        return [item for item in self._missed() if not item["right"]]

    @property
    def verdict(self) -> str | None:
        """``passed``, ``failed`` or ``inconclusive``: the worst of the checks that have a limit."""
        verdicts = [check.verdict for check in self._checks]
        return next((x for x in ("failed", "inconclusive", "passed") if x in verdicts), None)

    @property
    def loss(self) -> float | None:
        """By how much the mean is below the dense model's, if that was asked too."""
        return None if self._loss is None else self._loss.mean

    @property
    def passed(self) -> bool:
        """Whether the command exits with 0."""
        if self.verdict == "inconclusive":
            return self.inconclusive == "pass"
        return self.verdict != "failed"

    @property
    def items_needed(self) -> int | None:
        """About how many more would settle an inconclusive verdict, if any number would."""
        if self.verdict != "inconclusive":
            return None
        needed = [check.items() for check in self._checks if check.verdict == "inconclusive"]
        return max(filter(None, needed)) - len(self._distinct) if all(needed) else None

    @property
    def documents_needed(self) -> int | None:
        """Where items share documents, on how many new ones like these those items must be."""
        if not self._documents or (items := self.items_needed) is None:
            return None
        return math.ceil(items * len(self._documents) / len(self._distinct))

    def _missed(self) -> list[dict[str, Any]]:
        found = []
        for number, rows in self.rows.sort_values("phase").groupby("example"):
            right, wrong = (rows.phase[rows.correct == outcome].tolist() for outcome in (1, 0))
            if wrong or not right:
                item = {"id": self.manifest.item_names[number], "example": number}
                item |= {"right": right, "wrong": wrong, "replies": [*rows.reply]}
                if "correct_dense" in rows:
                    item["dense"] = rows.correct_dense.fillna(0).mean()
                found.append(item)
        return list(plain(found))

    def _json(self) -> dict[str, Any]:
        check: dict[str, Any] = {"fail_above": self.limit, "passed": self.passed}
        check |= {"verdict": self.verdict, "items_needed": self.items_needed}
        if self._loss is not None:
            check |= {"fail_loss_above": self.loss_limit, **self._loss.to_dict()}
        if self.manifest.haystacks:
            check["documents_needed"] = self.documents_needed
        return super()._json() | {"flips": self.flips, "never_right": self.never_right} | check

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
    def _loss(self) -> Loss | None:
        if "correct_dense" not in self.rows:
            return None
        dense = self._table(CLEAN, "correct_dense")[self._is_new]
        return Loss(dense, self._distinct, self._documents)

    @property
    def _checks(self) -> list[_Check]:
        checks = [] if self.limit is None else [self._gap_check(self.limit)]
        return checks if self.loss_limit is None else [*checks, self._loss_check(self.loss_limit)]

    def _gap_check(self, limit: float) -> _Check:
        profile, (largest, causes) = self._evidence, self._largest_gap

        def items() -> int | None:
            if profile.gap_ci[1] <= limit:  # It is not for want of items.
                return None
            return examples_to_decide(profile, self._distinct, limit, _MOST_ITEMS, self._documents)

        gap = f"gap of {ACCURACY.number(profile.gap)} points {ACCURACY.span(profile.gap_ci)}"
        unfit = self._unfit or self._hides_gap
        return _Check(gap, limit, profile.gap_ci[0], largest, unfit, items, causes)

    def _loss_check(self, limit: float) -> _Check:
        if (loss := self._loss) is None:
            raise InterpError(f"the dense model was not asked: give {spelled('fail_loss_above')}")
        unfit = self._unfit
        if not unfit and (loss.dense_mean < _LEAST_ACCURACY or loss.dense_mean <= limit < 1):
            unfit = (
                f"the dense model's accuracy is {loss.dense_mean:.1%}, which leaves no room for a "
                f"loss; check the answers and {spelled('match')}"
            )
        items = partial(loss.items_to_decide, limit, _MOST_ITEMS)
        return _Check(str(loss), limit, loss.ci[0], loss.ci[1], unfit, items)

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
        cause = 'the others came from dense attention; use cut="document"'
        if "cache_kept" in self.rows and dropped_nothing(self.rows).any():
            cause = "the press dropped nothing"
        return f"the scheme could affect the answer of only {share:.0%} of the items, since {cause}"

    @property
    def _unfit(self) -> str:
        """Why neither the gap nor the loss says anything."""
        judged = np.isfinite(self._distinct).mean(axis=0)
        if judged.min() < _JUDGED:
            share = f"{math.floor(100 * judged.min())}%"
            return f"only {share} of the replies at phase {judged.argmin()} could be judged"
        return self._untouched

    @property
    def _hides_gap(self) -> str:
        manifest = self.manifest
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
            is_lost = self._loss is not None and self._loss.ci[0] > 0
            return (
                f"the mean accuracy is {self.mean:.1%}, and the best phase's {best:.1%}, which "
                "leaves no room for a gap"
            ) + f"; check the answers and {spelled('match')}" * (not is_lost)
        return ""

    def _probabilities(self) -> dict[str, Array]:
        return {}

    def _findings(self) -> list[str]:
        count = f"{len(self.flips)} of {self.manifest.examples} item(s)"
        found = f"No answers were given. The reply changes with the phase for {count}"
        if self.manifest.identity.task["answers"]:
            never = len(self.never_right)
            found = f"The answer flips for {count}" + f", and {never} are never right" * bool(never)
        findings = [*super()._findings(), f"{found}."]
        if (loss := self._loss) is not None:
            findings.append(f"The dense model's mean is {loss.dense_mean:.1%}: a {loss}.")
        if self._untouched and not self._checks:
            findings.append(f"No gap could show: {self._untouched}.")
        return findings

    def _tables(self) -> list[Table]:
        missed = self.flips + self.never_right
        rows = [*map(self._item_row, missed[:_LISTED])]
        return [*super()._tables(), Table(rows, legend=cut_short(_LISTED, len(missed)))]

    def _item_row(self, item: dict[str, Any]) -> dict[str, str]:
        where, right, wrong = "differs at", "usual reply", "another"
        if self.manifest.identity.task["answers"]:
            where, right, wrong = "wrong at", "right reply", "wrong reply"

        def reply(phases: list[int]) -> str:
            return repr(_short(item["replies"][phases[0]])) if phases else "-"

        is_all = len(item["wrong"]) == self.manifest.modulus
        return {
            "item": _short(item["id"]),
            where: "all" if is_all else " ".join(map(str, item["wrong"])) or "unjudged",
            right: reply(item["right"]),
            wrong: reply(item["wrong"] or [0]),
        } | ({"dense %": ACCURACY.number(item["dense"])} if "dense" in item else {})

    def _notes(self) -> list[str]:
        checks = sorted(self._checks, key=lambda check: check.verdict != "passed")
        lines = list(dict.fromkeys(map(self._outcome, checks)))
        if self.verdict == "inconclusive":
            lines[-1] = f"{lines[-1]} {self._what_settles()}".rstrip()
        return super()._notes() + lines

    def _outcome(self, check: _Check) -> str:
        if check.unfit:
            return f"FAILED: {check.unfit}."
        figure, limit = f"the {check.figure}", f"the limit of {ACCURACY.number(check.limit)}"
        if len(self._distinct) < self.manifest.examples:
            figure += f" over {len(self._distinct)} distinct prompt(s)"
        if self._scope():
            figure += f" on these {len({*self.manifest.haystacks})} document(s)"
        if check.verdict == "passed":
            return f"Passed: {figure} is within {limit}."
        if check.verdict == "failed":
            return f"FAILED: {figure} is above {limit}."
        lets_through = self.inconclusive == "pass"
        outcome = f"Let through by {spelled('inconclusive', 'pass')}" if lets_through else "FAILED"
        reach = f" It may reach {ACCURACY.number(check.high)}: {check.causes}." * bool(check.causes)
        return (
            f"{outcome}: the check is inconclusive, since {figure} may lie on either side of "
            f"{limit}.{reach}"
        )

    def _what_settles(self) -> str:
        if (documents := self.documents_needed) is not None:
            return f"About {documents:,} more document(s) like these would settle it."
        if (items := self.items_needed) is not None:
            return (
                f"About {items:,} more item(s){' on them' * bool(self._scope())} would settle it."
            )
        is_explained = any(check.causes for check in self._checks)
        return "" if is_explained else "No number of items is likely to settle it."


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _QUOTED else text[: _QUOTED - 3] + "..."
