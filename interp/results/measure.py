"""The first shape of result: a score by phase, alone or beside others on the same prompts."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from interp import plots
from interp.common.advice import spelled
from interp.common.units import ACCURACY, Units
from interp.errors import InterpError
from interp.plots.data import Curve
from interp.results.base import CLEAN, Result
from interp.results.manifest import FLOOR
from interp.results.panels import scores_panel
from interp.results.presses import press_notes
from interp.results.query import QueryMap
from interp.results.replies import backend_notes, backends, extra_tokens, unjudged, unjudged_notes
from interp.results.straddling import Straddles
from interp.results.summary import Table, cells
from interp.results.usage import cache_warnings, usage, usage_lines
from interp.stats.contrast import SUMMARIES, contrasts
from interp.stats.effects import Effects, paired_effects
from interp.stats.haystacks import Haystacks
from interp.stats.period import FEWEST_EXAMPLES, shared_period
from interp.stats.profile import Profile, paired_profile, share_intervals
from interp.stats.resampling import ALPHA, Array, interval
from interp.tasks.options import FEWEST_RECORDS

_FEW_EXAMPLES = 30
_NEAR_LIMIT = 0.05
# By the check, and by whether a period is left after it.
_CHECKS: dict[tuple[str | None, bool], str] = {
    ("refuted", False): "A period showed, and went once the query's phase was varied.",
    ("trend", True): "This allows for a smooth trend in position, and cannot rule out a ripple.",
    ("trend", False): "Position alone may matter: add examples, or double the modulus.",
    ("phases", True): "Phases alone cannot tell that from a trend in position: raw positions can.",
    ("unconfirmed", True): "Position alone could explain it: run the command again to check.",
}


class Profiled(Result):
    """A score at each phase, whose gap and period are stated."""

    states_periods = True
    # The conditions whose period it states.
    _profiled: ClassVar[tuple[str, ...]] = (CLEAN,)

    def periods(self) -> dict[str, Profile]:
        found = {}
        for condition in self._profiled:
            with suppress(InterpError):  # Rows that make no profile say so when they are shown.
                found[condition] = self._clean if condition == CLEAN else self._profile(condition)
        return found

    @cached_property
    def _clean(self) -> Profile:
        table = self._table(CLEAN)
        if (
            not self._units.proportion
            and np.isnan(table[~np.isnan(self._table(CLEAN, "correct"))]).any()
        ):
            raise InterpError(
                f"the server left some answers out of its list of likely tokens, so their "
                f"{self._units.name} is unknown: use metric accuracy"
            )
        if len(empty := np.flatnonzero(np.isnan(table).all(axis=0))):
            notes = " ".join(unjudged_notes(self.rows))
            raise InterpError(f"no reply at phase {empty[0]} could be judged: {notes}")
        return self._profile(CLEAN, table)

    def _profile(self, condition: str, table: Array | None = None) -> Profile:
        manifest, proportion = self.manifest, self._units.proportion
        table = self._table(condition) if table is None else table
        if manifest.moves_grid:
            profile = paired_profile(table, proportion, haystacks=self._haystacks)
            return replace(profile, period=None, moved_grid=True)
        profile = paired_profile(
            table, proportion, self._table(condition, "position"), self._haystacks
        )
        if manifest.task_kind == "items":
            differs = profile.period is not None or profile.p_value <= ALPHA
            return replace(profile, period_check="trend" if differs else None)
        if profile.period is None or manifest.task_kind == "text":
            return profile
        if not manifest.fixes_query:
            return replace(profile, period_check="confirmed")
        if condition not in manifest.periods:
            return replace(profile, period_check="unconfirmed")
        left = shared_period(profile.period, manifest.periods[condition])
        return replace(profile, period=left, period_check="confirmed" if left else "refuted")

    def _curve(self, condition: str) -> Curve:
        return Curve.of(CLEAN, self._clean) if condition == CLEAN else super()._curve(condition)

    def _straddles(self, condition: str) -> Straddles | None:
        if "boundary" not in self.rows:
            return None
        columns = (self._table(condition, name) for name in (None, "boundary", "first_wrong"))
        table, boundary, first_wrong = columns
        return Straddles(table, boundary, first_wrong, self._units, self._haystacks)

    def _straddling(self) -> list[str]:
        return straddles.lines() if (straddles := self._straddles(CLEAN)) else []

    def _pressed(self) -> list[str]:
        if "cache_kept" not in self.rows:
            return []
        return [
            f"The press left {self.rows.cache_kept.mean():.1%} of the cache, or "
            f"{self.manifest.cache_per_token:,g} numbers per token."
        ]

    def _shaded(self, figure: "plots.Figure", panel: int = 0) -> "plots.Figure":
        if straddles := self._straddles(CLEAN):
            plots.shade_straddling(figure.axes[panel], straddles.share)
        return figure

    def _scores_panel(self, more: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        lines = profile_lines(self._clean, self._units) + self._pressed() + self._straddling()
        lines += self._cautions()
        return scores_panel(self, more) | {"profile": lines}

    @property
    def _has_probabilities(self) -> bool:
        return "logprob" in self.rows and bool(self.rows.logprob.notna().any())

    def _cautions(self) -> list[str]:
        records = self.manifest.identity.task.get("records", 0)
        found = cautions(self._clean, records, self._has_probabilities)
        found += unjudged_notes(self.rows) + backend_notes(self.rows)
        found += [f"{note}." for note in press_notes(self.rows)]
        return self._scope() + found + cache_warnings(usage(self.rows))

    def _notes(self) -> list[str]:
        return self._cautions() + usage_lines(usage(self.rows))


class Measurement(Profiled):
    """Accuracy at each phase, the gap between phases, and the period."""

    experiment = "measure"
    shows_prompts = True
    _view = "measure"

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
        profile, manifest, floor = self._clean, self.manifest, self.floor
        return {
            "model": manifest.model_name,
            "task": manifest.identity.task,
            "notes": manifest.notes,
            "boundaries": manifest.boundaries,
            "phases": "relative" if extra_tokens(self.rows) else "absolute",
            "accuracy": self.accuracy,
            "ci": self._accuracy_ci,
            **self._probabilities(),
            "metric": manifest.metric,
            "value": profile.value,
            "value_ci": profile.ci,
            **profile_summary(profile),
            **({"haystacks": len({*manifest.haystacks})} if manifest.haystacks else {}),
            **(straddles.to_dict() if (straddles := self._straddles(CLEAN)) else {}),
            **({"floor": floor.accuracy, "floor_ci": floor._accuracy_ci} if floor else {}),
            "query": self._query and self._query.to_dict(),
            "unjudged": unjudged(self.rows),
            **({"cache_per_token": manifest.cache_per_token} if "cache_kept" in self.rows else {}),
            **({"backends": backends(self.rows)} if "backend" in self.rows else {}),
            **usage(self.rows),
            "warnings": self.warnings(),
        }

    def warnings(self) -> list[str]:
        """Why these rows may be unable to show a difference."""
        return self._cautions()

    def plot(self) -> "plots.Figure":
        relative = " (relative phases)" if extra_tokens(self.rows) else ""
        frame = self._frame(period_words(self._clean).lower() + relative)
        if self._query is not None:
            return plots.query_figure(self._curve(CLEAN), self._query.accuracy, frame)
        floor = [Curve.of(FLOOR, self.floor._clean)] if self.floor else []
        return self._shaded(plots.profile_figure([self._curve(CLEAN), *floor], frame))

    def _panel(self) -> dict[str, Any]:
        return self._scores_panel({})

    def _tables(self) -> list[Table]:
        units, profile, gold, legend = self._units, self._clean, self._probabilities(), []
        table: dict[str, Any] = {"n": profile.n} if min(profile.n) < self.manifest.examples else {}
        table[f"{units.name if units.proportion else 'accuracy'} %"] = cells(
            self.accuracy, ACCURACY
        )
        table["95% interval"] = cells(self._accuracy_ci, ACCURACY)
        if gold and np.isfinite(gold["gold_probability"]).all():
            table["P(gold) %"] = cells(gold["gold_probability"], ACCURACY)
            table["interval"] = cells(gold["gold_probability_ci"], ACCURACY)
            legend.append("P(gold) is the probability of the right answer.")
        if not units.proportion:
            table |= {units.name: profile.value, " interval": profile.ci}
        if self.floor is not None:
            table["floor %"] = cells(self.floor.accuracy, ACCURACY)
            legend.append("The floor is the accuracy with each copy's source overwritten.")
        if straddles := self._straddles(CLEAN):
            table["straddles %"] = [f"{100 * share:.0f}" for share in straddles.share]
            legend.append("A fact straddles if it lies across two windows.")
        return [self._by_phase(table, "", legend), *([self._query.table()] if self._query else [])]

    def _findings(self) -> list[str]:
        findings, modulus = profile_lines(self._clean, self._units), self.manifest.modulus
        if self.period == modulus and len(self.manifest.boundaries) < 2:
            findings[2] += f" To see it repeat, use {spelled('modulus', 3 * modulus)}."
        findings += self._pressed()
        return findings + self._straddling() + ([self._query.finding()] if self._query else [])

    @cached_property
    def _query(self) -> QueryMap | None:
        varied = self.manifest.identity.task.get("vary_query")
        return QueryMap(self._table(CLEAN, "correct"), self._haystacks) if varied else None

    @property
    def _accuracy_ci(self) -> Array:
        correct = self._table(CLEAN, "correct")
        return share_intervals(np.nan_to_num(correct), 1.0 * np.isfinite(correct), self._haystacks)

    def _probabilities(self) -> dict[str, Array]:
        """NaN at a phase where a server left the gold token out of its list even once."""
        logprob, lead = self._table(CLEAN, "logprob"), self._table(CLEAN, "logit_diff")
        return {
            "accuracy_among_values": np.where(np.isnan(lead), np.nan, lead > 0).mean(axis=0),
            "gold_probability": np.exp(logprob).mean(axis=0),
            "gold_probability_ci": interval(self._haystacks.bootstrap_means(np.exp(logprob))),
            "log_loss": -logprob.mean(axis=0),
        }


class Paired(Profiled):
    """A clean condition and others, on the same prompts."""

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

    def _json(self) -> dict[str, Any]:
        return {**self._settings, "metric": self.manifest.metric, "clean": self.clean.to_dict()}

    @cached_property
    def _changes(self) -> Array:
        """[example, condition, phase]: each of the others, less the clean one."""
        return np.stack([self._table(name) - self._table(CLEAN) for name in self._others], axis=1)

    @cached_property
    def _effects(self) -> Effects:
        return paired_effects(self._changes, self._units.proportion, self._haystacks)

    def _levels(self, condition: str) -> dict[str, Array]:
        """A condition's accuracy and metric, for the JSON."""
        _, value, ci = self._curve(condition)
        return {"accuracy": self._mean(condition, "correct"), "value": value, "value_ci": ci}


def profile_summary(profile: Profile) -> dict[str, Any]:
    names = ("n", "mean", "gap", "gap_ci", "null_gap", "gap_bound", "p_value", "period")
    return {
        "modulus": len(profile.n),
        "worst_phase": profile.worst,
        "worst": profile.value[profile.worst],
        **{name: getattr(profile, name) for name in (*names, "longer_periods", "period_check")},
    }


def listed_profile(profile: Profile) -> dict[str, Any]:
    """One of several models' profiles, for the JSON."""
    name = "accuracy" if profile.proportion else "value"
    return {name: profile.value, "ci": profile.ci, **profile_summary(profile)}


def against_first(tables: Array, units: Units, haystacks: Haystacks) -> list[dict[str, Any]]:
    """Of tables [example, model, phase]: each one's mean, worst and gap, less the first one's."""
    return [
        {
            "change": dict(zip(SUMMARIES, x, strict=True)),
            "change_ci": dict(zip(SUMMARIES, ci, strict=True)),
        }
        for x, ci in zip(*contrasts(tables, units.proportion, haystacks), strict=True)
    ]


def contrast_cells(contrast: Mapping[str, Any], units: Units) -> dict[str, str]:
    return {x: units.change(contrast["change"][x], contrast["change_ci"][x]) for x in SUMMARIES}


def period_words(profile: Profile) -> str:
    if profile.moved_grid:
        return "Moved grid"
    if profile.period is None:
        return "No period detected"
    return f"Period {profile.period}{', unconfirmed' * (profile.period_check == 'unconfirmed')}"


def period_sentence(words: str) -> str:
    """``words`` state a period, or that none was detected. This adds what a period is."""
    if words.startswith("No period"):
        return "No period (repeating pattern) detected."
    return f"{words} (the length of the repeating pattern)."


def profile_lines(profile: Profile, units: Units) -> list[str]:
    period = period_sentence(period_words(profile))
    if profile.moved_grid:
        period = "A moved grid repeats by construction, so no period is given."
    elif profile.period is None:
        bound = f"{units.number(profile.gap_bound)} {units.difference}"
        period += f" A gap of up to {bound} cannot be ruled out."
        if profile.n.min() < FEWEST_EXAMPLES:
            period += f" A period takes at least {FEWEST_EXAMPLES} examples."
        elif profile.p_value <= ALPHA and profile.period_check is None:
            period += " The phases may differ, or position alone may matter: add examples."
    elif longer := profile.longer_periods:
        period += f" That is a lower bound: {', '.join(map(str, longer))} cannot be ruled out."
    caveat = _CHECKS.get((profile.period_check, profile.period is not None))
    return [
        f"Mean {units.amount(profile.mean)}; worst phase {profile.worst} "
        f"at {units.amount(profile.value[profile.worst])}.",
        f"Gap from best to worst: {units.number(profile.gap)} {units.difference} "
        f"{units.span(profile.gap_ci)}; chance alone gives up to {units.number(profile.null_gap)} "
        f"(p = {profile.p_value:.2g}).",
        period,
        *([caveat] if caveat else []),
    ]


def cautions(profile: Profile, records: int = 0, has_probabilities: bool = False) -> list[str]:
    """Why a profile may be unable to show a difference. For a suite of ``records``, what helps."""
    found = []
    if (fewest := profile.n.min()) < _FEW_EXAMPLES:
        advice = f"raise {spelled('examples')}" if records else "add examples"
        found.append(
            f"With {fewest} example(s) per phase, only a very large difference can show: {advice}."
        )

    def trying(change: str, is_possible: bool) -> str:
        ways = [f"{change} {spelled('records')}"] * is_possible
        ways += [spelled("metric", "logprob")] * has_probabilities
        return f": try {', or '.join(ways)}" if records and ways else ""

    if profile.proportion and profile.value.max() < _NEAR_LIMIT:
        advice = trying("fewer", records > FEWEST_RECORDS)
        found.append(f"Accuracy is too near 0% to show much{advice}.")
    if profile.proportion and profile.value.min() > 1 - _NEAR_LIMIT:
        found.append(f"Accuracy is too near 100% to show a gap{trying('more', True)}.")
    return found
