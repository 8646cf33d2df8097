"""The result of ``interp.measure``: a model's profile."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp.results.base import CLEAN, Block, Result, plain
from interp.results.units import ACCURACY
from interp.stats.profile import wilson
from interp.stats.resampling import ALPHA, Array, bootstrap_means, interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEW_EXAMPLES = 30
_NEAR_LIMIT = 0.05


class Measurement(Result):
    """Accuracy at each phase, the gap between phases, and the period."""

    experiment = "measure"

    @property
    def accuracy(self) -> Array:
        return self._table(CLEAN, "correct").mean(axis=0)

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

    def to_dict(self) -> dict[str, Any]:
        profile, manifest = self._clean, self.manifest
        probability = np.exp(self._table(CLEAN, "logprob"))
        summary = {
            "model": manifest.model_name,
            "task": manifest.identity.task,
            "modulus": manifest.modulus,
            "boundaries": manifest.boundaries,
            "n": profile.n,
            "accuracy": self.accuracy,
            "ci": self._accuracy_ci(),
            "accuracy_among_values": (self._table(CLEAN, "logit_diff") > 0).mean(axis=0),
            "gold_probability": probability.mean(axis=0),
            "gold_probability_ci": interval(bootstrap_means(probability)),
            "log_loss": -self._table(CLEAN, "logprob").mean(axis=0),
            "metric": manifest.metric,
            "value": profile.value,
            "value_ci": profile.ci,
            "mean": profile.mean,
            "worst_phase": profile.worst,
            "worst": profile.value[profile.worst],
            "gap": profile.gap,
            "gap_ci": profile.gap_ci,
            "null_gap": profile.null_gap,
            "p_value": profile.p_value,
            "period": profile.period,
            "warnings": self.warnings(),
        }
        return dict(plain(summary))

    def warnings(self) -> list[str]:
        """Why these rows may be unable to show a difference."""
        found = []
        if self.manifest.examples < _FEW_EXAMPLES:
            found.append(
                f"With {self.manifest.examples} example(s) per phase, only a very large "
                "difference can show: raise --examples."
            )
        if self._units.proportion and self.accuracy.max() < _NEAR_LIMIT:
            found.append("Accuracy is too near 0% to show much: try fewer --records, or logprob.")
        if self._units.proportion and self.accuracy.min() > 1 - _NEAR_LIMIT:
            found.append("Accuracy is too near 100% to show a gap: try more --records, or logprob.")
        return found

    def plot(self) -> "Figure":
        from interp.plots.profiles import Curve, profile_figure

        curve = Curve(CLEAN, self._clean.value, self._clean.ci)
        title = f"{self.manifest.model_name}: {self._period_words().lower()}"
        return profile_figure([curve], self._units, self.manifest.boundaries, title)

    def _blocks(self) -> Sequence[Block]:
        units, profile, summary = self._units, self._clean, self.to_dict()
        table = {
            "phase": self._phase_labels(),
            "accuracy %": map(ACCURACY.number, summary["accuracy"]),
            "95% interval": map(ACCURACY.span, summary["ci"]),
            "P(gold) %": map(ACCURACY.number, summary["gold_probability"]),
            "interval": map(ACCURACY.span, summary["gold_probability_ci"]),
        }
        if not units.proportion:
            table[units.name] = map(units.number, profile.value)
            table[" interval"] = map(units.span, profile.ci)
        lines = [
            f"Mean {units.amount(profile.mean)}; worst phase {profile.worst} "
            f"at {units.amount(profile.value[profile.worst])}.",
            f"Gap {units.number(profile.gap)} {units.difference} {units.span(profile.gap_ci)}; "
            f"chance alone gives up to {units.number(profile.null_gap)} "
            f"(p = {profile.p_value:.2g}).",
            f"{self._period_words()}.",
        ]
        if profile.period == self.manifest.modulus and not self._repeats_seen():
            lines[-1] += f" To see it repeat, use --modulus {3 * self.manifest.modulus}."
        elif profile.period is None and profile.p_value <= ALPHA:
            lines[-1] += " The phases may differ, though: raise --examples."
        columns = {name: list(cells) for name, cells in table.items()}
        return [self._heading(), pd.DataFrame(columns), "\n".join(lines + self.warnings())]

    def _repeats_seen(self) -> bool:
        return len(self.manifest.boundaries) > 1

    def _period_words(self) -> str:
        return "No period detected" if self.period is None else f"Period {self.period}"

    def _accuracy_ci(self) -> Array:
        return wilson(self._table(CLEAN, "correct").sum(axis=0), self._clean.n)


class Paired(Result):
    """A clean condition and others, on the same prompts."""

    @cached_property
    def clean(self) -> Measurement:
        """The profile with nothing changed, as a result of its own."""
        identity = self.manifest.identity.model_copy(
            update={"experiment": Measurement.experiment, "conditions": (CLEAN,), "settings": {}}
        )
        manifest = self.manifest.model_copy(update={"identity": identity})
        return Measurement(manifest, self.rows[self.rows.condition == CLEAN].reset_index(drop=True))
