"""Scores when an indexer is overruled, over the needle's rank in it."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import legend_above, new_figure, phase_axis
from interp.stats.resampling import Array


def selection_figure(
    levels: Sequence[Curve],
    ranks: Mapping[str, Array],
    budget: int,
    units: Units,
    boundaries: Sequence[int],
    title: str,
) -> Figure:
    figure = new_figure(7, 5.6, title)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    draw_levels(top, levels, units, boundaries)
    top.set_xlabel("")
    looks: Any = (
        {"color": "0.6", "marker": "o", "ms": 8},
        {"color": "black", "marker": "x", "ls": ":"},
    )
    for (name, rank), look in zip(ranks.items(), looks, strict=True):
        bottom.plot(rank, linewidth=1.2, label=name, **look)
    if budget:
        bottom.axhline(budget + 0.5, color="0.5", linestyle="--", linewidth=1, label="budget")
    bottom.set_yscale("log", base=2)
    bottom.yaxis.set_major_formatter("{x:g}")
    bottom.set_ylim(top=0.8, bottom=1.3 * max(2, *bottom.get_ylim()))
    bottom.set_ylabel("median rank of its block")
    legend_above(bottom)
    phase_axis(bottom, len(levels[0].value), boundaries)
    return figure
