"""The result of ``interp.cycle``: the profile under each gate shift, beside the prediction."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.advice import spelled
from interp.common.units import ACCURACY, Units
from interp.plots.data import Curve, Frame
from interp.results.base import CLEAN
from interp.results.manifest import Manifest, MovedGate
from interp.results.measure import Paired
from interp.results.panels import Guide, windows_of
from interp.results.summary import Table
from interp.stats.effects import Effects
from interp.stats.fit import LARGEST_ERROR, ShiftFit, fit_shift, r2_interval, shift_r2
from interp.stats.resampling import Array

_FOLLOWS = {True: "follows", False: "does not follow", None: "no verdict"}
_DEAD = 0.1


def shift_name(shift: int) -> str:
    return f"shift {shift:+d}"


def shift_method(settings: Mapping[str, Any]) -> str:
    verb = "rolling gate weights" if settings["roll_weights"] else "cycling gates"
    if settings.get("payload"):
        verb = "cycling gates and payloads"
    if settings.get("windows"):
        verb = "moving the windows"
    where = "every layer" if settings["where"] == ["all"] else ", ".join(settings["where"])
    only = "" if settings["branch"] == "both" else f" ({settings['branch']} only)"
    return f"{verb} in {where}{only}"


def shift_meaning(settings: Mapping[str, Any]) -> str:
    moved = (
        "the windows" if settings.get("windows") else "the gates, which weigh a window's tokens,"
    )
    return f"A shift moves {moved} along by so many tokens; clean is with none"


def payload_advice(manifest: Manifest) -> list[str]:
    advice = (
        "This model's slots have payload parameters of their own, which stayed where they are: "
        f"{spelled('payload', True)} moves them with the gates."
    )
    return [advice] if manifest.about.get("leaves_payload") else []


def left_and_reached(effects: Effects, edit: int) -> dict[str, list[int]]:
    """The phases that detectably lose, and those that gain."""
    change = np.where(effects.significant[edit], effects.change[edit], 0)
    return {
        "left": np.flatnonzero(change < 0).tolist(),
        "reached": np.flatnonzero(change > 0).tolist(),
    }


class Cycling(Paired):
    """If gates set the phases, a shift by δ gives phase r the score that phase r - δ had."""

    experiment = "cycle"
    _view = "cycle"
    shows_prompts = True

    @property
    def shifts(self) -> list[int]:
        return [int(name.split()[1]) for name in self._others]

    @property
    def r2(self) -> dict[int, float | None]:
        """For each shift, R² of the changes, without the boundary or the phase that it moves to."""
        return {shift: self._by_shift[shift]["r2"] for shift in self.shifts}

    @property
    def follows(self) -> dict[int, bool | None]:
        """For each shift, whether accuracy moved as predicted; ``None`` if that is left open."""
        return {shift: self._by_shift[shift]["follows"] for shift in self.shifts}

    def r2_interval(self, shift: int, without_image: bool = True) -> Array:
        """The bootstrap interval of ``r2``, or else of ``r2_without_observed_boundary``."""
        left_out = self._left_out(shift) if without_image else self._boundary_under(shift)
        return r2_interval(
            self._table(CLEAN), self._table(shift_name(shift)), shift, ~left_out, self._haystacks
        )

    def _json(self) -> dict[str, Any]:
        shifts = {str(s): {"finding": self._finding(s), **x} for s, x in self._by_shift.items()}
        return {"payload": False, "windows": False, **super()._json(), "shifts": shifts}

    def plot(self) -> "plots.Figure":
        panels = []
        for shift, summary in self._by_shift.items():
            title, expected = shift_name(shift), self._curve(CLEAN)
            if self._moves_all:
                title += f": {_FOLLOWS[summary['follows']]}, error {self._error(summary)}"
                expected = Curve("predicted", summary["predicted"], np.roll(expected.ci, shift, 0))
            observed = Curve("observed", summary["value"], summary["value_ci"])
            panels.append(([expected, observed], Frame(self._units, summary["boundaries"], title)))
        return plots.panels_figure(panels, self._frame().title)

    def _method(self) -> str:
        return shift_method(self._settings)

    def _heading(self) -> list[str]:
        return [*super()._heading(), shift_meaning(self._settings)]

    @property
    def _moves_grid(self) -> bool:
        return bool(self._settings.get("windows"))

    @property
    def _moves_all(self) -> bool:
        return bool(self._about["moves_all"])

    @property
    def _boundary(self) -> np.ndarray:
        return np.isin(np.arange(self.manifest.modulus), self.manifest.boundaries)

    def _boundary_under(self, shift: int) -> np.ndarray:
        """Layers on different grids have no boundary in common."""
        if not self._moves_grid:
            return self._boundary
        moved = np.roll(self._boundary, shift)
        return moved if self._moves_all else moved & self._boundary

    def _left_out(self, shift: int) -> np.ndarray:
        """Gates cannot carry the boundary along, and the grid does."""
        if self._moves_grid:
            return np.zeros_like(self._boundary)
        return self._boundary | np.roll(self._boundary, shift)

    def _fit(self, shift: int, units: Units) -> ShiftFit:
        clean, moved = (self._table(name, units.column) for name in (CLEAN, shift_name(shift)))
        return fit_shift(
            clean, moved, shift, ~self._left_out(shift), units.proportion, self._haystacks
        )

    @cached_property
    def _on_accuracy(self) -> dict[int, ShiftFit]:
        return {shift: self._fit(shift, ACCURACY) for shift in self.shifts}

    @cached_property
    def _by_shift(self) -> dict[int, dict[str, Any]]:
        return {shift: self._figures(i, shift) for i, shift in enumerate(self.shifts)}

    def _figures(self, i: int, shift: int) -> dict[str, Any]:
        levels = self._levels(shift_name(shift))
        before, after, accuracy = self._clean.value, levels["value"], levels["accuracy"]
        boundary, on_accuracy = self._boundary_under(shift), self._on_accuracy[shift]
        used = ~self._left_out(shift)
        return {
            "follows": on_accuracy.follows if self._moves_all else None,
            **self._fit(shift, self._units)._asdict(),
            **left_and_reached(self._effects, i),
            **levels,
            "predicted": np.roll(before, shift),
            "mean": after.mean(),
            "r2": shift_r2(before, after, shift, used),
            "r2_if_dead": shift_r2(before, np.zeros_like(after), shift, used),
            "r2_without_observed_boundary": shift_r2(before, after, shift, ~boundary),
            "r2_all_phases": shift_r2(before, after, shift, np.ones_like(boundary)),
            "boundaries": np.flatnonzero(boundary).tolist(),
            "boundary_accuracy": accuracy[boundary].mean() if boundary.any() else None,
        }

    def _error(self, summary: Mapping[str, Any]) -> str:
        return "n/a" if np.isnan(summary["error"]) else self._units.number(summary["error"])

    def _finding(self, shift: int) -> str:
        figures = self._by_shift[shift]
        if self._moves_all:
            return _verdict(self._on_accuracy[shift], figures["accuracy"])
        return _moves(figures["left"], figures["reached"])

    def _subject(self) -> str:
        return " ".join(f"{shift:+d}" for shift in self.shifts)

    def _panel(self) -> dict[str, Any]:
        shifts = {
            shift_name(shift): {
                "shift": shift,
                "finding": self._finding(shift),
                "meaning": self._meaning(shift),
                "fit": self._fit_panel(shift),
                "edited": shift_name(shift),
                "grid": {
                    "windows": windows_of(self.manifest, shift),
                    "boundaries": fit["boundaries"],
                },
            }
            for shift, fit in self._by_shift.items()
        }
        done = "A gate is the weights with which a head pools a window's slots. A shift moves them"
        if self._moves_grid:
            done = "A shift moves the edges of the windows"
        guide = Guide(
            f"{done} along, and leaves the text where it is.",
            "If they set the phases, the profile moves along by as much.",
        )
        gate = self._gate and self._gate.model_dump()
        layer = self._about["layers"][0] if self._moves_grid and self.manifest.geometry else None
        moved = {"gate": gate, "moved_layer": layer}
        return self._scores_panel(shifts) | guide.after(self._method()) | moved

    @property
    def _gate(self) -> MovedGate | None:
        return self.manifest.sample.gate if self.manifest.sample else None

    def _meaning(self, shift: int) -> str:
        size, way = abs(shift), "later" if shift > 0 else "earlier"
        if self._moves_grid:
            return f"Shift {shift:+d} closes each window {size} token(s) {way}."
        words = f"Shift {shift:+d} moves the gates {size} slot(s) {way}, wrapping around."
        if self._gate is None:
            return words
        before, after = (np.argmax(self._gate.weights[x]) for x in (CLEAN, shift_name(shift)))
        return f"{words} The one below weighed slot {before} most, and now slot {after}."

    def _fit_panel(self, shift: int) -> dict[str, Any] | None:
        """On accuracy, in points, as the verdict is."""
        fit = self._on_accuracy[shift]
        if not self._moves_all or np.isnan(fit.error):
            return None
        return {
            "error": 100 * fit.error,
            "ci": 100 * np.asarray(fit.error_ci),
            "limit": 100 * LARGEST_ERROR,
            "left_out": np.flatnonzero(self._left_out(shift)),
        }

    def _tables(self) -> list[Table]:
        units, summaries = self._units, self._by_shift
        profiles: dict[str, Any] = {CLEAN: self._clean.value}
        for shift, summary in summaries.items():
            profiles[shift_name(shift)] = [
                units.number(x) + (f" ({units.number(p)})" if self._moves_all else "")
                for x, p in zip(summary["value"], summary["predicted"], strict=True)
            ]
        caption = units.label[0].upper() + units.label[1:]
        if not self._moves_all:
            return [self._by_phase(profiles, f"{caption}:")]
        fits = Table([self._fit_row(*pair) for pair in summaries.items()], legend=self._legend())
        return [
            fits,
            self._by_phase(
                profiles, f"{caption}, observed (predicted by moving the clean column):"
            ),
        ]

    def _findings(self) -> list[str]:
        return [f"Shift {shift:+d}: {self._finding(shift)}" for shift in self.shifts]

    def _notes(self) -> list[str]:
        some = ["Only some heads moved, so the whole profile is not predicted to."]
        return ([] if self._moves_all else some) + payload_advice(self.manifest) + super()._notes()

    def _fit_row(self, shift: int, summary: Mapping[str, Any]) -> dict[str, str]:
        units, error, slope = self._units, self._error(summary), _ratio(summary["slope"])
        if np.isfinite(summary["error_ci"]).all():
            error += f" {units.span(summary['error_ci'])}"
        if np.isfinite(summary["slope_ci"]).all():
            slope += f" [{', '.join(map(_ratio, summary['slope_ci']))}]"
        row = {
            "shift": f"{shift:+d}",
            f"error ({units.difference})": error,
            "slope": slope,
            "mean": units.number(summary["mean"]),
            "R2": _ratio(summary["r2"]),
            "R2 if dead": _ratio(summary["r2_if_dead"]),
        }
        if self.manifest.boundaries:
            row["boundary %"] = ACCURACY.number(summary["boundary_accuracy"])
        return row

    def _legend(self) -> list[str]:
        notes = [
            "The error is the largest over phases, and a slope of 1 is the whole predicted change.",
            "R2 is the paper's measure; beside it is what a model at 0% everywhere would score.",
        ]
        if self.manifest.boundaries and not self._moves_grid:
            notes.append("All three leave out the boundary and the phase that it would move to.")
        return notes


def _verdict(fit: ShiftFit, accuracy: Array) -> str:
    error, limit = ACCURACY.number(fit.error), f"{100 * LARGEST_ERROR:.0f}"
    if np.isnan(fit.error):
        return "No verdict: every phase is the boundary or the one that it would move to."
    if fit.follows is None and fit.is_close:
        return f"No verdict: the profile is too flat to show a move. The error is {error} points."
    if fit.follows is None:
        return (
            f"No verdict: the error is {error} points, but could be as large as "
            f"{ACCURACY.number(fit.error_ci[1])}. Under {limit} counts as following: "
            f"raise {spelled('examples')}."
        )
    if fit.follows:
        return f"The profile follows, to within {error} points."
    if accuracy.max() < _DEAD:
        best = ACCURACY.amount(accuracy.max())
        return f"The profile does not follow: recall is destroyed, with {best} at the best phase."
    if fit.error_ci[0] > LARGEST_ERROR:
        return f"The profile does not follow: accuracy is up to {error} points off the prediction."
    return f"The profile does not follow: accuracy makes {fit.slope:.0%} of the predicted change."


def _moves(left: Sequence[int], reached: Sequence[int]) -> str:
    def listed(phases: Sequence[int]) -> str:
        return f"phase(s) {', '.join(map(str, phases))}" if phases else "none"

    if not left and not reached:
        return "No phase changes detectably."
    return f"What moved left {listed(left)} and reached {listed(reached)}."


def _ratio(x: float | None) -> str:
    return "n/a" if x is None or np.isnan(x) else f"{round(x, 2) + 0:.2f}"
