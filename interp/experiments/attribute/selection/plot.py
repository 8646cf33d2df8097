"""Scores when an indexer is overruled, over the needle's rank in it."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from interp.plots.data import Curve, Frame
from interp.plots.profiles import under_profiles
from interp.plots.style import legend_above, phase_axis
from interp.stats.resampling import Array


def selection_figure(
    levels: Sequence[Curve], ranks: Mapping[str, Array], budget: int, frame: Frame
) -> Figure:
    figure, bottom = under_profiles(levels, frame, 5.6)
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
    phase_axis(bottom, len(levels[0].value), frame.boundaries)
    return figure
