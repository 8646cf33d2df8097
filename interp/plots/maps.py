"""Head by phase maps."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import COLOURS, DIVERGING, SEQUENTIAL, literal, new_figure, phase_axis
from interp.stats.resampling import Array

_MOST_LABELS = 64


def head_map_figure(
    curves: Sequence[Curve],
    rows: Mapping[str, Array],
    units: Units,
    boundaries: Sequence[int],
    title: str,
    label: str,
    significant: np.ndarray | None = None,
) -> Figure:
    """Profiles, over a map with a row for each name."""
    height, above = _height(rows), 1.5 if len(curves) == 1 else 2.5
    figure = new_figure(7, height + above + 1.1, title)
    top, axes = figure.subplots(2, sharex=True, height_ratios=(above, height))
    draw_levels(top, curves, units, boundaries)
    top.set_xlabel("")
    _draw_map(figure, axes, rows, units, label)
    if significant is not None:
        row, phase = np.nonzero(significant)
        axes.scatter(phase, row, s=9, color="black", edgecolors="white", linewidths=0.5)
        axes.set_ylabel("dot: significant after correction")
    return figure


def query_figure(
    curve: Curve, accuracy: Array, units: Units, boundaries: Sequence[int], title: str
) -> Figure:
    """The profile, over accuracy by the query's phase and the key's."""
    figure = new_figure(7, 6.2, title)
    top, axes = figure.subplots(2, sharex=True, height_ratios=(2, 3))
    draw_levels(top, [curve], units, boundaries)
    top.set_xlabel("")
    image = axes.imshow(100 * accuracy, SEQUENTIAL, vmin=0, vmax=100, aspect="auto")
    phase_axis(axes, len(accuracy))
    axes.set(xlabel=f"the key's {axes.get_xlabel()}", ylabel="the query's phase")
    axes.set_yticks(range(0, len(accuracy), -(-len(accuracy) // 12)))
    figure.colorbar(image, ax=axes, label="accuracy (%)", aspect=30)
    return figure


def agreement_figure(
    estimated: Mapping[str, Array], true: Mapping[str, Array], units: Units, title: str
) -> Figure:
    """The map of estimates, and each of its cells against the true value."""
    figure = new_figure(10, max(4, _height(estimated) + 1), title)
    left, right = figure.subplots(1, 2)
    _draw_map(figure, left, estimated, units, f"estimated change ({units.difference})")
    right.axline((0, 0), slope=1, color="0.6", linewidth=1)
    right.scatter(list(true.values()), list(estimated.values()), s=12, color=COLOURS[0], alpha=0.7)
    right.set(xlabel=f"true change in {units.label}", ylabel="estimate, for each head and phase")
    right.set_box_aspect(1)
    return figure


def label_rows(axes: Axes, names: Sequence[str]) -> None:
    """Name all rows if they fit; otherwise each layer's first, thinned out as needed."""
    rows = list(range(len(names)))
    if len(rows) > _MOST_LABELS:
        layers = [name.partition("H")[0] for name in names]
        rows = [row for row in rows if row == 0 or layers[row] != layers[row - 1]]
    rows = rows[:: -(-len(rows) // _MOST_LABELS)]
    axes.set_yticks(rows, [literal(names[row]) for row in rows], fontsize=7)


def _height(rows: Mapping[str, Array]) -> float:
    return float(np.clip(0.13 * len(rows), 2, 9))


def _draw_map(
    figure: Figure, axes: Axes, rows: Mapping[str, Array], units: Units, label: str
) -> None:
    table = np.stack(list(rows.values())) * units.scale
    limit = max(np.abs(table).max(), 10 if units.proportion else 0.01)
    image = axes.imshow(
        table, DIVERGING, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    phase_axis(axes, table.shape[1])
    label_rows(axes, list(rows))
    figure.colorbar(image, ax=axes, label=label, aspect=30)
