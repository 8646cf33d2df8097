"""Head by phase maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.data import Curve, Frame, PhaseMap
from interp.plots.profiles import under_profiles
from interp.plots.style import COLOURS, DIVERGING, SEQUENTIAL, literal, new_figure, phase_axis
from interp.stats.resampling import Array


def head_map_figure(curves: Sequence[Curve], cells: PhaseMap, frame: Frame) -> Figure:
    """Profiles, over a map."""
    rows, significant = cells.drawn()
    height, above = _height(rows), 1.5 if len(curves) == 1 else 2.5
    figure, axes = under_profiles(curves, frame, height + above + 1.1, (above, height))
    _draw_map(figure, axes, cells, frame.units)
    if significant is not None and significant.any():
        row, phase = np.nonzero(significant)
        dots = axes.scatter(phase, row, s=14, color="black", edgecolors="white", linewidths=0.6)
        legend = ["significant after correction"]
        figure.legend([dots], legend, loc="outside lower center", frameon=False, fontsize=9)
    return figure


def query_figure(curve: Curve, accuracy: Array, frame: Frame) -> Figure:
    """The profile, over accuracy by the query's phase and the key's."""
    figure, axes = under_profiles([curve], frame, 6.2, (2, 3))
    image = axes.imshow(100 * accuracy, SEQUENTIAL, vmin=0, vmax=100, aspect="auto")
    phase_axis(axes, len(accuracy))
    axes.set(xlabel=f"the key's {axes.get_xlabel()}", ylabel="the query's phase")
    axes.set_yticks(range(0, len(accuracy), -(-len(accuracy) // 12)))
    figure.colorbar(image, ax=axes, label="accuracy (%)", aspect=30)
    return figure


def agreement_figure(
    estimated: Mapping[str, Array], true: Mapping[str, Array], frame: Frame
) -> Figure:
    """The map of estimates, and each of its cells against the true value."""
    units = frame.units
    cells = PhaseMap(estimated, f"estimated change ({units.difference})", "largest")
    figure = new_figure(10, max(4, _height(cells.drawn()[0]) + 1), frame.title)
    left, right = figure.subplots(1, 2)
    _draw_map(figure, left, cells, units)
    right.axline((0, 0), slope=1, color="0.6", linewidth=1)
    right.scatter(list(true.values()), list(estimated.values()), s=12, color=COLOURS[0], alpha=0.7)
    right.set(xlabel=f"true change in {units.label}", ylabel="estimate, for each head and phase")
    right.set_box_aspect(1)
    return figure


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [*map(literal, names)], fontsize=8)


def _height(rows: Mapping[str, Array]) -> float:
    return max(1.6, (0.22 if len(rows) < 30 else 0.15) * len(rows))


def _draw_map(figure: Figure, axes: Axes, cells: PhaseMap, units: Units) -> None:
    rows, _ = cells.drawn()
    table = np.stack(list(rows.values())) * units.scale
    limit = max(np.abs(table).max(), 10 if units.proportion else 0.01)
    scale: dict[str, Any] = {"cmap": DIVERGING, "vmin": -limit, "vmax": limit}
    if cells.levels:
        scale = {"cmap": SEQUENTIAL} | ({"vmin": 0, "vmax": 100} if units.proportion else {})
    image = axes.imshow(table, aspect="auto", interpolation="nearest", **scale)
    phase_axis(axes, table.shape[1])
    label_rows(axes, list(rows))
    figure.colorbar(image, ax=axes, aspect=30).set_label(cells.label, fontsize=9)
