"""Scores and changes by phase, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.style import COLOURS, MARKERS, legend_above, literal, new_figure, phase_axis
from interp.stats.resampling import Array

# A small panel has room to label this many phases.
_CROWDED = 12


class Curve(NamedTuple):
    label: str
    value: Array
    ci: Array


def profile_figure(
    curves: Sequence[Curve], units: Units, boundaries: Sequence[int], title: str
) -> Figure:
    figure = new_figure(7, 3.6, title)
    axes = figure.subplots()
    if len(curves) == 1:
        mean = curves[0].value.mean() * units.scale
        axes.axhline(mean, color="0.4", linestyle="--", linewidth=1, label="mean")
    draw_levels(axes, curves, units, boundaries)
    return figure


def change_figure(
    levels: Sequence[Curve],
    changes: Sequence[Curve],
    units: Units,
    boundaries: Sequence[int],
    title: str,
) -> Figure:
    """The clean and edited profiles above, and their paired differences below."""
    figure = new_figure(7, 5, title)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    draw_levels(top, levels, units, boundaries)
    top.set_xlabel("")
    phase_axis(bottom, len(levels[0].value), boundaries)
    bottom.axhline(0, color="0.4", linewidth=1)
    _draw(bottom, changes, units, first_style=1)
    bottom.set_ylabel(f"change ({units.difference})")
    return figure


def panels_figure(
    panels: Mapping[str, Sequence[Curve]],
    units: Units,
    boundaries: Mapping[str, Sequence[int]],
    title: str,
) -> Figure:
    """Small profiles on shared axes, under one legend."""
    columns = min(3 if len(panels) < 10 else 4, len(panels))
    rows = -(-len(panels) // columns)
    figure = new_figure(max(6, 3.4 * columns), 2.4 * rows + 1, title)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, curves) in zip(grid, panels.items(), strict=False):
        draw_levels(axes, curves, units, boundaries.get(name, ()), legend=False)
        axes.set_title(literal(name), fontsize=10)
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


def draw_levels(
    axes: Axes,
    curves: Sequence[Curve],
    units: Units,
    boundaries: Sequence[int],
    legend: bool = True,
) -> None:
    phase_axis(axes, len(curves[0].value), boundaries)
    _draw(axes, curves, units)
    axes.set_ylabel(units.label)
    if units.proportion:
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
