"""What became of the needle, and where the misses happen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from interp.experiments.attribute.repairs.result import Repairs
from interp.plots.data import Curve, Frame
from interp.plots.profiles import profile_figure, under_profiles
from interp.plots.style import legend_above, phase_axis

_LOOKS: list[dict[str, Any]] = [
    {"color": grey, "hatch": hatch, "edgecolor": "black", "linewidth": 0.5}
    for grey, hatch in ((".2", ""), (".5", "//"), (".75", ""))
]


def stages_figure(curves: Sequence[Curve], repairs: Repairs | None, frame: Frame) -> Figure:
    if repairs is None:
        figure = profile_figure(curves, frame)
    else:
        figure, axes = under_profiles(curves, frame, 6, (1, 1))
        _draw_repairs(axes, repairs)
    figure.axes[0].set_ylabel("in the furthest head (%)")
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
