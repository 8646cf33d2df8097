"""What became of the needle, and where the misses happen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.common.units import ACCURACY
from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import legend_above, new_figure, phase_axis
from interp.stats.resampling import Array

_LOOKS: list[dict[str, Any]] = [
    {"color": grey, "hatch": hatch, "edgecolor": "black", "linewidth": 0.5}
    for grey, hatch in ((".2", ""), (".5", "//"), (".75", ""), ("1", ".."))
]


def stages_figure(
    curves: Sequence[Curve], lost: Mapping[str, Array], boundaries: Sequence[int], title: str
) -> Figure:
    figure, axes = _under_the_needle(curves, boundaries, title)
    below = np.zeros(len(curves[0].value))
    for (stage, share), look in zip(lost.items(), _LOOKS, strict=True):
        axes.bar(range(len(below)), 100 * share, bottom=below, label=stage, **look)
        below = below + 100 * share
    axes.set(ylabel="prompts lost there (%)", ylim=(0, 104))
    legend_above(axes)
    return figure


def repairs_figure(
    curves: Sequence[Curve],
    mended: Mapping[str, Array],
    controls: Mapping[str, Array],
    misses: np.ndarray,
    boundaries: Sequence[int],
    title: str,
) -> Figure:
    figure, axes = _under_the_needle(curves, boundaries, title)
    places = np.arange(len(misses)) + 0.27 * (
        np.arange(len(mended))[:, None] - (len(mended) - 1) / 2
    )
    for (repair, share), at, look in zip(mended.items(), places, _LOOKS, strict=False):
        axes.bar(at, 100 * np.nan_to_num(share), 0.27, label=repair, **look)
    marks = 100 * np.array([*controls.values()]).ravel()
    axes.plot(
        places.ravel(), marks, "o", ms=3, color="#D55E00", label="at another record", clip_on=False
    )
    for phase, count in enumerate(misses):
        axes.text(phase, 104, f"of {count}", ha="center", fontsize=8 if len(misses) <= 12 else 5)
    axes.set(ylabel="misses mended (%)", ylim=(0, 112))
    legend_above(axes, columns=4)
    return figure


def _under_the_needle(
    curves: Sequence[Curve], boundaries: Sequence[int], title: str
) -> tuple[Figure, Axes]:
    figure = new_figure(7, 6, title)
    top, bottom = figure.subplots(2, sharex=True)
    draw_levels(top, curves, ACCURACY, boundaries)
    top.set(xlabel="", ylabel="in the furthest head (%)")
    phase_axis(bottom, len(curves[0].value))
    return figure, bottom
