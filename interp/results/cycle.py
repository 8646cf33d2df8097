"""The result of ``interp.cycle``: the profile under each gate shift, beside the prediction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from interp import plots
from interp.results.base import CLEAN, Block, plain
from interp.results.measure import Paired
from interp.stats.fit import correlation
from interp.stats.profile import mean_intervals
from interp.stats.resampling import Array, bootstrap_means, interval


def shift_name(shift: int) -> str:
    return f"shift {shift:+d}"


class Cycling(Paired):
    """If gates set the phases, a shift by δ gives phase r the score that phase r - δ had."""

    experiment = "cycle"

    @property
    def shifts(self) -> list[int]:
        return [int(name.split()[1]) for name in self.manifest.identity.conditions[1:]]

    @property
    def r2(self) -> dict[int, float | None]:
        """For each shift, R² of the changes, without the boundary or the phase that it moves to."""
        return {shift: self._summary(shift)["r2"] for shift in self.shifts}

    def r2_interval(self, shift: int, without_image: bool = True) -> Array:
        """The bootstrap interval of R², without the boundary and, if asked, its image."""
        left_out = self._boundary | (np.roll(self._boundary, shift) & without_image)
        draws = bootstrap_means(np.stack([self._table(CLEAN), self._table(shift_name(shift))], 1))
        return interval(np.array([_r2(a, b, shift, left_out) or 0.0 for a, b in draws]))

    def to_dict(self) -> dict[str, Any]:
        summary = {
            **self.manifest.identity.settings,
            "metric": self.manifest.metric,
            "clean": self.clean.to_dict(),
            "shifts": {str(shift): self._summary(shift) for shift in self.shifts},
        }
        return dict(plain(summary))

    def plot(self) -> "plots.Figure":
        clean, panels = self._clean, {}
        for shift in self.shifts:
            summary = self._summary(shift)
            title = f"{shift_name(shift)}, R² {_fit(summary['r2'])}"
            predicted = plots.Curve(
                "predicted", summary["predicted"], np.roll(clean.ci, shift, axis=0)
            )
            panels[title] = [
                predicted,
                plots.Curve("observed", summary["value"], summary["value_ci"]),
            ]
        title = f"{self.manifest.title}: {self._method().lower()}"
        return plots.panels_figure(
            panels, self._units, dict.fromkeys(panels, self.manifest.boundaries), title
        )

    @property
    def _boundary(self) -> np.ndarray:
        return np.isin(np.arange(self.manifest.modulus), self.manifest.boundaries)

    def _summary(self, shift: int) -> dict[str, Any]:
        table, before = self._table(shift_name(shift)), self._clean.value
        after, predicted = table.mean(axis=0), np.roll(before, shift)
        accuracy = self._table(shift_name(shift), "correct").mean(axis=0)
        boundary = self._boundary
        return {
            "accuracy": accuracy,
            "value": after,
            "value_ci": mean_intervals(table, self._units.proportion),
            "predicted": predicted,
            "mean": after.mean(),
            "r2": _r2(before, after, shift, boundary | np.roll(boundary, shift)),
            "r2_without_observed_boundary": _r2(before, after, shift, boundary),
            "r2_all_phases": _r2(before, after, shift, np.zeros_like(boundary)),
            "boundary_accuracy": accuracy[boundary].mean() if boundary.any() else None,
        }

    def _method(self) -> str:
        settings = self.manifest.identity.settings
        verb = "Rolling gate weights" if settings["roll_weights"] else "Cycling gates"
        where = "every layer" if settings["where"] == ["all"] else ", ".join(settings["where"])
        only = "" if settings["branch"] == "both" else f" ({settings['branch']} only)"
        return f"{verb} in {where}{only}"

    def _blocks(self) -> Sequence[Block]:
        units, boundary = self._units, bool(self.manifest.boundaries)
        profiles = {"phase": self._phase_labels(), "clean": [*map(units.number, self._clean.value)]}
        fits = []
        for shift in self.shifts:
            summary = self._summary(shift)
            pairs = zip(summary["value"], summary["predicted"], strict=True)
            profiles[shift_name(shift)] = [
                f"{units.number(x)} ({units.number(p)})" for x, p in pairs
            ]
            fit = {
                "shift": f"{shift:+d}",
                "mean": units.number(summary["mean"]),
                "R2": _fit(summary["r2"]),
            }
            if boundary:
                fit["R2 with its image"] = _fit(summary["r2_without_observed_boundary"])
                fit["R2 all phases"] = _fit(summary["r2_all_phases"])
                fit["boundary %"] = f"{100 * summary['boundary_accuracy']:.1f}"
            fits.append(fit)
        notes = ["R2 compares predicted and observed changes; it needs three phases that vary."]
        if boundary:
            notes.append(
                "The first leaves out the boundary and its image, the phase that it moves to."
            )
        settings = self.manifest.identity.settings
        if settings["where"] != ["all"] or settings["branch"] != "both":
            notes.append("The prediction is for moving every gate, and only some were moved.")
        return [
            f"{self._heading()}\n{self._method()}; {units.label}, observed (predicted)",
            pd.DataFrame(profiles),
            pd.DataFrame(fits),
            "\n".join(notes + self.clean.warnings()),
        ]


def _r2(before: Array, after: Array, shift: int, left_out: np.ndarray) -> float | None:
    r = correlation((np.roll(before, shift) - before)[~left_out], (after - before)[~left_out])
    return None if r is None else r * r


def _fit(r2: float | None) -> str:
    return "n/a" if r2 is None else f"{r2:.2f}"
