"""The result of ``interp.measure``: a model's profile."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from interp import plots
from interp.common.advice import spelled
from interp.common.units import ACCURACY
from interp.results.base import CLEAN, Result
from interp.results.manifest import FLOOR
from interp.results.panels import scores
from interp.results.profiles import cautions, period_words, profile_lines, profile_summary
from interp.results.query import QueryMap
from interp.results.replies import backend_notes, backends, extra_tokens, unjudged, unjudged_notes
from interp.results.summary import Summary, Table
from interp.stats.profile import wilson
from interp.stats.resampling import Array, bootstrap_means, interval


class Measurement(Result):
    """Accuracy at each phase, the gap between phases, and the period."""

    experiment = "measure"
    _terms = ("Gold", "Gap", "Period")
    _profiled = (CLEAN,)
    _view = "measure"
    states_periods = shows_prompts = True

    @property
    def accuracy(self) -> Array:
        return np.asarray(np.nanmean(self._table(CLEAN, "correct"), axis=0))

    @property
    def mean(self) -> float:
        return self._clean.mean

    @property
    def gap(self) -> float:
        return self._clean.gap

    @property
    def p_value(self) -> float:
        return self._clean.p_value

    @property
    def period(self) -> int | None:
        return self._clean.period

    @property
    def floor(self) -> "Measurement | None":
        """For copies in text: the profile with each copy's source overwritten."""
        return cast(Measurement | None, self.parts.get(FLOOR))

    def _json(self) -> dict[str, Any]:
        profile, manifest = self._clean, self.manifest
        correct = self._table(CLEAN, "correct")
        summary = {
            "model": manifest.model_name,
            "task": manifest.identity.task,
            "notes": manifest.notes,
            "boundaries": manifest.boundaries,
            "phases": "relative" if extra_tokens(self.rows) else "absolute",
            "accuracy": self.accuracy,
            "ci": wilson(np.nansum(correct, axis=0), np.isfinite(correct).sum(axis=0)),
            **self._probabilities(),
            "metric": manifest.metric,
            "value": profile.value,
            "value_ci": profile.ci,
            **profile_summary(profile),
            **(straddles.to_dict() if (straddles := self._straddles(CLEAN)) else {}),
            **self._floor_summary(),
            "query": self._query and self._query.to_dict(),
            "unjudged": unjudged(self.rows),
            **({"backends": backends(self.rows)} if "backend" in self.rows else {}),
            "warnings": self.warnings(),
        }
        return summary

    def warnings(self) -> list[str]:
        """Why these rows may be unable to show a difference."""
        records = self.manifest.identity.task.get("records", 0)
        found = cautions(self._clean, self._units.proportion, records)
        return found + unjudged_notes(self.rows) + backend_notes(self.rows)

    def plot(self) -> "plots.Figure":
        curves = [plots.Curve(CLEAN, self._clean.value, self._clean.ci)]
        if self.floor is not None:
            curves.append(plots.Curve(FLOOR, self.floor._clean.value, self.floor._clean.ci))
        title = f"{self.manifest.title}: {period_words(self._clean).lower()}"
        if extra_tokens(self.rows):
            title += " (relative phases)"
        if self._query is not None:
            return plots.query_figure(
                curves[0], self._query.accuracy, self._units, self.manifest.boundaries, title
            )
        figure = plots.profile_figure(curves, self._units, self.manifest.boundaries, title)
        return self._shaded(figure)

    def _panel(self) -> dict[str, Any]:
        return scores(self, self)

    def _summary(self) -> Summary:
        units, profile, summary = self._units, self._clean, self.to_dict()
        table: dict[str, Iterable] = {"phase": self._phase_labels()}
        if (profile.n < self.manifest.examples).any():
            table["n"] = profile.n
        table[f"{units.name if units.proportion else 'accuracy'} %"] = map(
            ACCURACY.number, summary["accuracy"]
        )
        table["95% interval"] = map(ACCURACY.span, summary["ci"])
        if None not in summary.get("gold_probability", [None]):
            table["P(gold) %"] = map(ACCURACY.number, summary["gold_probability"])
            table["interval"] = map(ACCURACY.span, summary["gold_probability_ci"])
        if not units.proportion:
            table[units.name] = map(units.number, profile.value)
            table[" interval"] = map(units.span, profile.ci)
        findings, legend = profile_lines(profile, units), []
        if profile.period == self.manifest.modulus and len(self.manifest.boundaries) < 2:
            findings[2] += f" To see it repeat, use {spelled('modulus', 3 * profile.period)}."
        if self.floor is not None:
            table["floor %"] = map(ACCURACY.number, summary["floor"])
            legend.append("The floor is the accuracy with each copy's source overwritten.")
        if straddles := self._straddles(CLEAN):
            table["straddles %"] = (f"{100 * share:.0f}" for share in straddles.share)
            findings += straddles.lines()
        tables = [Table(table, legend=legend)]
        if self._query is not None:
            tables.append(self._query.table())
            findings.append(self._query.finding())
        return Summary(self._heading(), tables, findings, self.warnings())

    @cached_property
    def _query(self) -> QueryMap | None:
        varied = self.manifest.identity.task.get("vary_query")
        return QueryMap(self._table(CLEAN, "correct")) if varied else None

    def _floor_summary(self) -> dict[str, Any]:
        if self.floor is None:
            return {}
        summary = self.floor.to_dict()
        return {"floor": summary["accuracy"], "floor_ci": summary["ci"]}

    def _probabilities(self) -> dict[str, Array]:
        """NaN at a phase where a server left the gold token out of its list even once."""
        logprob, lead = self._table(CLEAN, "logprob"), self._table(CLEAN, "logit_diff")
        return {
            "accuracy_among_values": np.where(np.isnan(lead), np.nan, lead > 0).mean(axis=0),
            "gold_probability": np.exp(logprob).mean(axis=0),
            "gold_probability_ci": interval(bootstrap_means(np.exp(logprob))),
            "log_loss": -logprob.mean(axis=0),
        }


class Paired(Result):
    """A clean condition and others, on the same prompts."""

    states_periods = True
    _profiled: ClassVar[tuple[str, ...]] = (CLEAN,)

    @cached_property
    def clean(self) -> Measurement:
        """The profile with nothing changed, as a result of its own."""
        identity = self.manifest.identity.model_copy(
            update={"experiment": Measurement.experiment, "conditions": (CLEAN,), "settings": {}}
        )
        manifest = self.manifest.model_copy(
            update={"identity": identity, "parts": (), "command": None}
        )
        return Measurement(manifest, self.rows[self.rows.condition == CLEAN].reset_index(drop=True))
