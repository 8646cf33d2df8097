"""A server's answers beside the model's own, prompt by prompt."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from interp.results.base import plain
from interp.results.measure import Measurement
from interp.results.summary import Table
from interp.stats.changed import BY_ROUNDING, Changed, beyond_rounding
from interp.stats.haystacks import Haystacks
from interp.stats.profile import paired_profile
from interp.stats.resampling import ALPHA, Array

# The model's own lead over its second choice, in logits, under which rounding may tip it.
NEAR_TIE = 0.5
# A fault may hide at a phase if more than these shares of it could not be compared, or tipped.
_MOST_LEFT_OUT, _MOST_TIPPED = 0.1, 0.25

_OTHER_TOKENS = {
    "ids": "its count of a prompt's tokens is not ours",
    "text": "it takes only text, and did not count the tokens as we do",
    "chat": "its chat route puts each prompt into a template",
}


def is_from_replies(result: Measurement) -> bool:
    return "served" in result.manifest.identity.model


def beside(
    model: Measurement, served: Measurement, examples: int
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The columns ``changed`` and ``tipped`` of each prompt, and what else ``Agreement`` needs."""
    ours, theirs = (
        x.rows[x.rows.example < examples].set_index(["example", "phase"]).sort_index()
        for x in (model, served)
    )
    sent = served.manifest.identity.model["form"]["carrier"]
    if why := _obstacle(model, served):
        none = pd.DataFrame(np.nan, theirs.index, ["changed", "tipped"]).reset_index()
        return none, {"sent_as": sent, "obstacle": why}

    has_token = theirs.predicted.notna() & theirs.correct.notna()
    # Text is judged more freely than the model's tokens are. Where that mattered, skip it.
    has_verdict = (theirs.strict == theirs.correct) & (theirs.gold == ours.gold)
    has_verdict &= ~has_token | (ours.predicted == ours.gold) | (ours.correct == 1)
    differs = has_token & (theirs.predicted != ours.predicted)
    differs |= has_verdict & (theirs.correct != ours.correct)
    is_close, is_same = ours.margin < NEAR_TIE, theirs.same_tokens == 1
    is_close &= (theirs.predicted != ours.gold) | (ours.logit_diff > -NEAR_TIE)
    compared = is_same & (has_token | has_verdict)
    found = pd.DataFrame({"changed": differs & ~is_close, "tipped": differs & is_close})
    return found.astype(float).where(compared).reset_index(), {
        "sent_as": sent,
        "other_tokens": int((theirs.same_tokens == 0).sum()),
        "verdict_only": int((compared & ~has_token & (ours.correct == 0)).sum()),
        "near_ties": int((compared & is_close).sum()),
    }


def _obstacle(model: Measurement, served: Measurement) -> str:
    if "margin" not in model.rows or "same_tokens" not in served.rows:
        return "that takes two results of this release's measure"
    copies = {x.manifest.identity.settings.get("average") for x in (model, served)}
    return "they average over other shifts" * (len(copies) > 1)


@dataclass(frozen=True)
class Agreement:
    """Whether a server, or a function, answers as the model does on the same tokens.

    Attributes:
        changed: [example, phase]; 1 where the answers differ though the model's was clear, and NaN
            where they could not be compared. ``tipped`` is 1 where they differ at a near tie.
    """

    name: str
    model: str
    changed: Array
    tipped: Array
    haystacks: Haystacks
    about: Mapping[str, Any]

    @property
    def verdict(self) -> Literal["same", "differs", "unknown"]:
        if self._test.detected:
            return "differs"
        return "unknown" if self._unseen or self._tipping else "same"

    @property
    def phases(self) -> list[int]:
        """Those at which more answers changed than rounding explains."""
        return self._test.phases

    @property
    def bound(self) -> float | None:
        """The largest share of changed answers that could hide at any other phase."""
        others = np.delete(self._test.bound, self.phases)
        return float(others.max()) if len(others) else None

    @property
    def headline(self) -> str:
        if self.verdict == "unknown":
            return f"Whether {self.name} answers as {self.model} does is unknown"
        if self.verdict == "same":
            return f"{self.name} answers as {self.model} does"
        where = f" at {self._named(self.phases)}" if self.phases else ""
        return f"{self.name} differs from {self.model}{where}"

    def to_dict(self) -> dict[str, Any]:
        found = {
            **{name: getattr(self, name) for name in ("model", "verdict", "phases", "bound")},
            **self._counts,
            "p_adjusted": self._test.p_value,
            "mean_p_adjusted": self._test.mean_p_value,
            "unevenness_p": self._unevenness,
            **self.about,
            "finding": " ".join(self.findings()),
        }
        return dict(plain(found))

    def table(self) -> Table:
        if not self._counts["compared"].any():
            return Table({})
        cells = {"phase": range(self.changed.shape[1]), **self._counts}
        return Table(
            cells | {"p": [f"{p:.2g}" for p in self._test.p_value]},
            f"The answers of {self.name} beside those of {self.model}, prompt by prompt:",
            [f"One has tipped, not changed, if the model's led by under {NEAR_TIE} logits."],
        )

    def findings(self) -> list[str]:
        if why := self.about.get("obstacle"):
            return [f"{self.headline}: {why}."]
        compared, changed, tipped = (int(x.sum()) for x in self._counts.values())
        if not compared and self.about["other_tokens"]:
            why = _OTHER_TOKENS[self.about["sent_as"]]
            return [f"{self.headline}. It may not have got the model's tokens: {why}."]
        lines = [f"{self.headline}: {changed} of {compared} answers changed, and {tipped} tipped."]
        if self.verdict == "same" and changed + tipped:
            lines[0] += f" Rounding may change {BY_ROUNDING:.0%}, and tip any near tie."
        elif self.verdict == "same":
            lines[0] = f"{self.headline}, on all {compared} prompts that were compared."
        elif self.verdict == "differs" and self._unevenness is not None:
            does = "depends" if self._unevenness <= ALPHA else "is not shown to depend"
            lines.append(f"How many change {does} on the phase (p = {self._unevenness:.2g}).")
        if compared and self.bound is not None:
            which = "any other phase" if self.phases else "any one phase"
            lines.append(
                f"At {which}, a change in up to {self.bound:.1%} of the answers cannot be ruled "
                f"out, nor any at the {self.about['near_ties']} near ties."
            )
        return lines + self._limits()

    def _limits(self) -> list[str]:
        lines, about = [], self.about
        if phases := [phase for phase in self._tipping if phase not in self.phases]:
            lines.append(
                f"At {self._named(phases)}, over a quarter tipped. The model has no clear answer "
                "there, so that may be rounding or a fault."
            )
        if left := int(np.isnan(self.changed).sum()):
            most = f", over a tenth of those at {self._named(self._unseen)}" * bool(self._unseen)
            lines.append(
                f"{left} prompt(s) could not be compared{most}: {about['other_tokens']} reached it "
                "as other tokens, and the rest gave no reply that could be judged alike."
            )
        if about["verdict_only"]:
            lines.append(
                f"It lists no tokens for {about['verdict_only']} prompt(s) that the model got "
                "wrong, so there another wrong answer counts as the same."
            )
        if about["sent_as"] == "text":
            lines.append(
                "It takes only text. That reads back as the model's tokens, and it counted as many."
            )
        return lines

    def _named(self, phases: list[int]) -> str:
        if len(phases) == self.changed.shape[1]:
            return "every phase"
        return f"phase{'s' * (len(phases) > 1)} {', '.join(map(str, phases))}"

    @cached_property
    def _test(self) -> Changed:
        return beyond_rounding(self.changed, self.haystacks)

    @cached_property
    def _counts(self) -> dict[str, np.ndarray]:
        tables = {
            "compared": np.isfinite(self.changed),
            "changed": self.changed,
            "tipped": self.tipped,
        }
        return {name: np.nansum(x, axis=0).astype(int) for name, x in tables.items()}

    @cached_property
    def _unseen(self) -> list[int]:
        return np.flatnonzero(np.isnan(self.changed).mean(axis=0) > _MOST_LEFT_OUT).tolist()

    @cached_property
    def _tipping(self) -> list[int]:
        return np.flatnonzero(self._counts["tipped"] > _MOST_TIPPED * len(self.tipped)).tolist()

    @cached_property
    def _unevenness(self) -> float | None:
        """Of the null that every phase has the same share of changed answers."""
        if not self._counts["compared"].all():
            return None
        return paired_profile(self.changed, True, haystacks=self.haystacks).p_value
