"""Head by phase maps."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import DIVERGING, literal, new_figure, phase_axis
from interp.results.units import Units
from interp.stats.resampling import Array

_MOST_LABELS = 64


def head_map_figure(
    clean: Curve,
    changes: Mapping[str, Array],
    significant: np.ndarray,
    units: Units,
    boundaries: Sequence[int],
    title: str,
) -> Figure:
    """The clean profile, over a map with a row of changes for each name."""
    names, table = list(changes), np.stack(list(changes.values())) * units.scale
    height = float(np.clip(0.13 * len(names), 2, 9))
    figure = new_figure(7, height + 2.6, title)
    top, axes = figure.subplots(2, sharex=True, height_ratios=(1.5, height))
    draw_levels(top, [clean], units, boundaries)
    top.set_xlabel("")

    limit = max(np.abs(table).max(), 10 if units.proportion else 0.01)
    image = axes.imshow(
        table, cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    rows, phases = np.nonzero(significant)
    axes.scatter(phases, rows, s=9, color="black", edgecolors="white", linewidths=0.5)
    phase_axis(axes, table.shape[1])
    labelled = _labelled_rows(names)
    axes.set_yticks(labelled, [literal(names[row]) for row in labelled], fontsize=7)
    axes.set_ylabel("knockout (dot: significant after correction)")
    figure.colorbar(image, ax=axes, label=f"change in {units.name} ({units.difference})", aspect=30)
    return figure


def _labelled_rows(names: Sequence[str]) -> list[int]:
    """All rows if they fit; otherwise each layer's first, thinned out as needed."""
    rows = list(range(len(names)))
    if len(rows) > _MOST_LABELS:
        layers = [name.partition("H")[0] for name in names]
        rows = [row for row in rows if row == 0 or layers[row] != layers[row - 1]]
    return rows[:: -(-len(rows) // _MOST_LABELS)]
