"""The result of ``interp.theory``: where gradient descent takes the idealised model's gates."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.advice import spelled
from interp.common.units import ACCURACY
from interp.results.base import Result
from interp.results.summary import Table, cells
from interp.stats.profile import wilson
from interp.stats.resampling import Array

_ONE_HOT = 0.9


def gate_names(heads: int) -> tuple[str, ...]:
    return tuple(f"H{head} {branch}" for head in range(heads) for branch in ("keys", "values"))


def independent_coverage(heads: int, phases: int) -> Array:
    """The chance that heads which pick phases at random cover exactly 0, 1, ... ``heads``."""
    chance = np.eye(heads + 1)[0]
    for _ in range(heads):
        repeats = np.arange(heads + 1) / phases
        chance = chance * repeats + np.roll(chance * (1 - repeats), 1)
    return chance


class Descent(Result):
    """In these rows an example is one run from a random start, and a phase is a slot."""

    experiment = "theory"

    @cached_property
    def steps(self) -> list[int]:
        return [int(name.removeprefix("step_")) for name in self.rows if name.startswith("step_")]

    @cached_property
    def trajectories(self) -> Array:
        """Mean gate weights, [run, head, branch, step, slot]; branch 0 is keys and 1 values."""
        names = self.manifest.identity.conditions
        tables = np.array([[self._table(n, f"step_{step}") for step in self.steps] for n in names])
        by_run = tables.transpose(2, 0, 1, 3)
        return by_run.reshape(len(by_run), -1, 2, *by_run.shape[2:])

    def _json(self) -> dict[str, Any]:
        final = self.trajectories[:, :, :, -1]
        runs, heads, _, slots = final.shape
        key, value = np.moveaxis(final.argmax(axis=-1), 2, 0)
        settled = (final.max(axis=-1) >= _ONE_HOT).all(axis=2) & (value == key + 1)
        covered = [len(set(peaks[ok])) for peaks, ok in zip(key, settled, strict=True)]
        counts = np.bincount(covered, minlength=heads + 1)
        wasted = int(counts[:-1].sum())
        loss = self._table(self.manifest.identity.conditions[0], "loss")[:, 0]
        kinds = {
            "distinct": loss[np.equal(covered, heads)],
            "shared": loss[np.less(covered, heads)],
        }
        return {
            "setting": self.manifest.identity.model,
            "runs": runs,
            "one_hot": settled.mean(),
            "final_loss": {k: [x.min(), x.max()] if len(x) else None for k, x in kinds.items()},
            "phases_covered": counts / runs,
            "phases_covered_ci": wilson(counts, np.full(heads + 1, runs)),
            "phases_covered_independent": independent_coverage(heads, slots - 1),
            "uncovered": wasted / runs,
            "uncovered_ci": wilson(np.array([wasted]), np.array([runs]))[0],
            "uncovered_independent": 1 - math.perm(slots - 1, heads) / (slots - 1) ** heads,
        }

    def plot(self) -> "plots.Figure":
        from interp.experiments.theory.plot import theory_figure

        return theory_figure(self.steps, self.trajectories[0], *self._coverage())

    def _coverage(self) -> list[Array]:
        summary = self._json()
        return [summary[f"phases_covered{end}"] for end in ("", "_ci", "_independent")]

    def _heading(self) -> list[str]:
        sizes = "{heads} heads, {chunks} chunks of {slots} tokens, {runs} runs of {steps} steps"
        setting = self.manifest.identity.model | {"runs": self.manifest.examples}
        return [f"Idealised model: {sizes.format(**setting)}"]

    def _tables(self) -> list[Table]:
        covered, ci, independent = self._coverage()
        table = {
            "phases covered": range(len(covered)),
            "runs %": cells(covered, ACCURACY),
            "95% interval": cells(ci, ACCURACY),
            "independent heads %": cells(independent, ACCURACY),
        }
        return [Table(table)]

    def _findings(self) -> list[str]:
        summary, percent = self._json(), ACCURACY.number
        lines = [
            f"{percent(summary['one_hot'])}% of heads end one-hot (at least {_ONE_HOT:.0%}), with "
            "the value one slot after the key.",
            f"In {percent(summary['uncovered'])}% of runs {ACCURACY.span(summary['uncovered_ci'])} "
            "fewer phases are covered than there are heads; heads that chose independently would "
            f"give {percent(summary['uncovered_independent'])}%.",
        ]
        if summary["one_hot"] < 0.95:
            lines.append(
                f"Heads that have not settled cover nothing here: raise {spelled('steps')} or "
                f"{spelled('rate')}."
            )
        return lines
