"""The result of attribution patching: gradient estimates beside true patching."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.experiments.attribute.patch.result import Patching
from interp.results.panels import Guide
from interp.results.summary import Table
from interp.stats.fit import correlation
from interp.stats.resampling import Array, interval


class Estimates(Patching):
    """Each head's estimated change, and how well that agrees with carrying the patch out."""

    experiment = "attribute gradient"
    _guide = Guide(
        "A patch replaces one head's output with that from a twin prompt. Gradients estimate each "
        "patch's effect, and each was also carried out.",
        "Each row is one patch's true change at each phase; red is a loss, and blue a gain. The "
        "estimates can stand in for these if r is near 1.",
    )

    @property
    def estimate(self) -> dict[str, Array]:
        return dict(zip(self.heads, self._estimated.mean(axis=0), strict=True))

    @cached_property
    def agreement(self) -> dict[str, float | None]:
        """Pearson's r over the head × phase map and over single prompts, and the map's slope."""
        guess, actual = self._estimated.mean(axis=0), self._changes.mean(axis=0)
        size = float((actual**2).sum())
        return {
            "map": correlation(guess, actual),
            "prompts": correlation(self._estimated, self._changes),
            "slope": float((guess * actual).sum()) / size if size else None,
        }

    def _json(self) -> dict[str, Any]:
        summary, spans = super()._json(), interval(self._haystacks.bootstrap_means(self._estimated))
        for (name, estimate), span in zip(self.estimate.items(), spans, strict=True):
            summary[self._key][name] |= {"estimate": estimate, "estimate_ci": span}
        return summary | {"agreement": self.agreement}

    def plot(self) -> "plots.Figure":
        frame = self._frame(f"gradient estimates of {self._method()}")
        return plots.agreement_figure(self.estimate, self.change, frame)

    @cached_property
    def _estimated(self) -> Array:
        """[example, head, phase]"""
        return np.stack([self._table(name, "estimate") for name in self.heads], axis=1)

    def _tables(self) -> list[Table]:
        ranked, estimate = self._ranked(), self.estimate
        peaks = zip(ranked[self._noun], ranked["at phase"], strict=True)
        ranked.insert(1, "estimate", [self._units.number(estimate[h][p], True) for h, p in peaks])
        return [
            Table(ranked, legend=["The estimate is from gradients, and the changes from patching."])
        ]

    def _findings(self) -> list[str]:
        r = {name: "undefined" if x is None else f"{x:.2f}" for name, x in self.agreement.items()}
        return [
            f"Estimates against true patching: r = {r['map']} over the head by phase map and "
            f"{r['prompts']} over single prompts; they are {r['slope']} times the true changes."
        ]
