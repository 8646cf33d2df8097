"""What became of the needle, and where the misses happen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import ACCURACY
from interp.experiments.attribute.repairs.result import Repairs
from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import legend_above, new_figure, phase_axis

_LOOKS: list[dict[str, Any]] = [
    {"color": grey, "hatch": hatch, "edgecolor": "black", "linewidth": 0.5}
    for grey, hatch in ((".2", ""), (".5", "//"), (".75", ""))
]


def stages_figure(
    curves: Sequence[Curve], repairs: Repairs | None, boundaries: Sequence[int], title: str
) -> Figure:
    figure = new_figure(7, 6 if repairs else 3.6, title)
    top, *below = figure.subplots(2 if repairs else 1, sharex=True, squeeze=False)[:, 0]
    draw_levels(top, curves, ACCURACY, boundaries)
    top.set_ylabel("in the furthest head (%)")
    if repairs is not None:
        top.set_xlabel("")
        _draw_repairs(below[0], repairs)
    return figure


def _draw_repairs(axes: Axes, repairs: Repairs) -> None:
    phases, count = len(repairs.misses), len(repairs.tried)
    phase_axis(axes, phases)
    places = np.arange(phases) + 0.27 * (np.arange(count)[:, None] - (count - 1) / 2)
    for repair, at, look in zip(repairs.tried, places, _LOOKS, strict=False):
        axes.bar(at, 100 * np.nan_to_num(repairs.share(repair)), 0.27, label=repair, **look)
    marks = 100 * np.concatenate([repairs.share(repair, "control") for repair in repairs.tried])
    axes.plot(
        places.ravel(), marks, "o", ms=3, color="#D55E00", label="at another record", clip_on=False
    )
    for phase, misses in enumerate(repairs.misses):
        axes.text(phase, 104, f"of {misses}", ha="center", fontsize=8 if phases <= 12 else 5)
    axes.set(ylabel="misses mended (%)", ylim=(0, 112))
    legend_above(axes, columns=4)
