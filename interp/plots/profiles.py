"""Scores and changes by phase, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.data import Curve, Frame
from interp.plots.style import COLOURS, MARKERS, legend_above, literal, new_figure, phase_axis
from interp.stats.resampling import Array

# A small panel has room to label this many phases.
_CROWDED = 12


def profile_figure(curves: Sequence[Curve], frame: Frame) -> Figure:
    figure = new_figure(7, 3.6, frame.title)
    axes = figure.subplots()
    if len(curves) == 1:
        mean = curves[0].value.mean() * frame.units.scale
        axes.axhline(mean, color="0.4", linestyle="--", linewidth=1, label="mean")
    draw_levels(axes, curves, frame)
    return figure


def under_profiles(
    curves: Sequence[Curve], frame: Frame, height: float, ratios: tuple[float, float] = (3, 2)
) -> tuple[Figure, Axes]:
    """A figure with profiles at its top, and empty axes over the same phases below."""
    figure = new_figure(7, height, frame.title)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=ratios)
    draw_levels(top, curves, frame)
    top.set_xlabel("")
    return figure, bottom


def change_figure(levels: Sequence[Curve], changes: Sequence[Curve], frame: Frame) -> Figure:
    """The clean and edited profiles above, and their paired differences below."""
    figure, axes = under_profiles(levels, frame, 5)
    phase_axis(axes, len(levels[0].value), frame.boundaries)
    axes.axhline(0, color="0.4", linewidth=1)
    _draw(axes, changes, frame.units, first_style=1)
    axes.set_ylabel(f"change ({frame.units.difference})")
    return figure


def panels_figure(panels: Sequence[tuple[Sequence[Curve], Frame]], title: str) -> Figure:
    """Small profiles on shared axes, under one legend."""
    columns = min(3 if len(panels) < 10 else 4, len(panels))
    rows = -(-len(panels) // columns)
    figure = new_figure(max(6, 3.4 * columns), 2.4 * rows + 1, title)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (curves, frame) in zip(grid, panels, strict=False):
        draw_levels(axes, curves, frame, legend=False)
        axes.set_title(literal(frame.title), fontsize=10)
        if len(curves[0].value) > _CROWDED:
            axes.set_xticks(range(0, len(curves[0].value), len(curves[0].value) // 6))
        if not axes.get_subplotspec().is_first_col():
            axes.set_ylabel("")
    for axes in grid[len(panels) :]:
        axes.remove()
    legends = [axes.get_legend_handles_labels() for axes in grid[: len(panels)]]
    fullest = max(legends, key=lambda legend: len(legend[1]))
    figure.legend(*fullest, loc="outside lower center", ncols=3, frameon=False)
    return figure


def shade_straddling(axes: Axes, shares: Array) -> None:
    """Mark the phases at which most facts straddle a boundary."""
    phases = np.flatnonzero(shares > 0.5)
    for run in np.split(phases, np.flatnonzero(np.diff(phases) > 1) + 1) if len(phases) else ():
        axes.axvspan(run[0] - 0.5, run[-1] + 0.5, color="#fdf0d5", linewidth=0, zorder=-1)
        look: dict[str, Any] = {"ha": "center", "va": "top", "color": "#a07820", "fontsize": 8}
        turned = 90 if 4 * len(run) < len(shares) else 0
        place = axes.get_xaxis_transform()
        axes.text(
            run.mean(), 0.93, "straddling", transform=place, rotation=turned, zorder=1, **look
        )


def draw_levels(axes: Axes, curves: Sequence[Curve], frame: Frame, legend: bool = True) -> None:
    phase_axis(axes, len(curves[0].value), frame.boundaries)
    _draw(axes, curves, frame.units)
    axes.set_ylabel(frame.units.label)
    if frame.units.proportion:
        axes.set_ylim(-4, 104)
    if legend:
        legend_above(axes)


def _draw(axes: Axes, curves: Sequence[Curve], units: Units, first_style: int = 0) -> None:
    for i, curve in enumerate(curves):
        # Side by side, so that equal values do not hide each other.
        phases = np.arange(len(curve.value)) + (i - (len(curves) - 1) / 2) * 0.3 / len(curves)
        style = (first_style + i) % len(COLOURS)
        colour, marker = COLOURS[style], MARKERS[style]
        look: dict[str, Any] = {"color": colour, "linewidth": 1.2}
        value, label = curve.value * units.scale, literal(curve.label)
        axes.plot(phases, value, marker=marker, ms=4, label=label, **look)
        axes.vlines(phases, *(curve.ci.T * units.scale), **look)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
