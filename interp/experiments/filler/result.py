"""The result of ``interp.filler``: a next token's lead, by the length of the filler."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.results.base import Result
from interp.results.measure import period_sentence
from interp.results.replies import backend_notes, extra_tokens
from interp.results.summary import Table
from interp.stats.period import repeating_period, testable_periods
from interp.stats.resampling import Array


class FillerSweep(Result):
    """P(a) - P(b) for each family and length. It is NaN where a server did not list both.

    Where replies come with no probabilities, it is 1 for a reply of a, -1 for b, and else 0.
    """

    experiment = "filler"

    @property
    def lengths(self) -> list[int]:
        return sorted(set(self.rows["shift"]))

    @property
    def difference(self) -> dict[str, Array]:
        """By family."""
        lead = np.exp(self._by_length("logprob_a")) - np.exp(self._by_length("logprob_b"))
        if self._has_only_replies:
            said, (a, b) = self._by_length("reply"), self._candidates
            is_known = np.isin(self._by_length("ending"), ["stop", "length"])
            lead = np.where(is_known, 1.0 * (said == a) - (said == b), np.nan)
        return dict(zip(self.manifest.item_names, lead, strict=True))

    @cached_property
    def period(self) -> int | None:
        """Of the families' mean. It must repeat at least twice, and no length may be unknown."""
        table = np.array([x for x in self.difference.values() if np.isfinite(x).any()])
        if not len(table) or np.isnan(table).all(axis=0).any():
            return None
        return repeating_period(np.nanmean(table - np.nanmean(table, axis=1)[:, None], axis=0))

    @property
    def _candidates(self) -> Any:
        return self.manifest.labels["candidates"]

    @property
    def _has_only_replies(self) -> bool:
        return bool(self.manifest.identity.model.get("form", {}).get("top") == 0)

    def _json(self) -> dict[str, Any]:
        columns = {
            "difference": list(self.difference.values()),
            "p_a": np.exp(self._by_length("logprob_a")),
            "p_b": np.exp(self._by_length("logprob_b")),
            "top_token": self._by_length("reply"),
        }
        return {
            "model": self.manifest.model_name,
            "candidates": self._candidates,
            "notes": self.manifest.notes,
            "lengths": self.lengths,
            "families": {
                family: {name: column[i] for name, column in columns.items()}
                for i, family in enumerate(self.manifest.item_names)
            },
            "period": self.period,
            "testable_periods": testable_periods(len(self.lengths)),
            "unknown": self._unknown,
        }

    def plot(self) -> "plots.Figure":
        from interp.experiments.filler.plot import filler_figure

        title = self._frame(self._period_words().lower()).title
        return filler_figure(self.lengths, self.difference, self._formula(), title)

    def _heading(self) -> list[str]:
        asked = f"{self.manifest.model_name} on {self.manifest.task_name}"
        shown = (
            f"{self._formula()}, by the family and length of the filler, which only shifts the text"
        )
        return [asked, *self.manifest.notes, shown]

    def _tables(self) -> list[Table]:
        table = {
            family: [f"{x:+.3f}" if np.isfinite(x) else "unknown" for x in values]
            for family, values in self.difference.items()
        }
        return [Table({"tokens": self.lengths, **table})]

    def _findings(self) -> list[str]:
        lead = np.array(list(self.difference.values()))
        a = self._candidates[0]
        lines = [f"{a!r} leads in {(lead > 0).sum()} of {np.isfinite(lead).sum()} prompts."]
        if self._unknown < lead.size:
            swing = np.nanmax(lead) - np.nanmin(lead)
            lines[0] += f" The difference spans {swing:.3f}."
            longest = max(testable_periods(len(self.lengths)), default=0)
            tested = (
                f"Periods up to {longest} were tested" if longest else "No period could be tested"
            )
            lines.append(period_sentence(self._period_words()))
            lines.append(f"{tested}, beside a trend; a larger modulus tests longer ones.")
        if self._unknown:
            why = "the server did not give both probabilities"
            why = "the reply could not be judged" if self._has_only_replies else why
            lines.append(f"In {self._unknown} more, {why}.")
        if hidden := extra_tokens(self.rows):
            lines.append(f"Phases are relative: {hidden}.")
        return lines + backend_notes(self.rows)

    @property
    def _unknown(self) -> int:
        return int(np.isnan([*self.difference.values()]).sum())

    def _by_length(self, column: str) -> np.ndarray:
        rows = self.rows.sort_values(["example", "shift"])
        return rows[column].to_numpy().reshape(-1, self.manifest.modulus)

    def _formula(self) -> str:
        formula = "+1 for {!r}, -1 for {!r}" if self._has_only_replies else "P({!r}) - P({!r})"
        return formula.format(*self._candidates)

    def _period_words(self) -> str:
        return "No period detected" if self.period is None else f"Period {self.period}"
