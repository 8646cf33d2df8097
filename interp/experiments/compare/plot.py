"""The seeds of one design."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from interp.common.units import Units
from interp.plots.data import Curve
from interp.plots.style import COLOURS, legend_above, new_figure, phase_axis


def seeds_figure(
    seeds: Sequence[Curve], design: Mapping[str, Any], units: Units, title: str
) -> Figure:
    """Each seed's profile, and in the same colour its gap."""
    figure = new_figure(9, 3.8, title)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for number, seed in enumerate(seeds):
        look: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "marker": "o", "ms": 4}
        left.plot(seed.value * units.scale, linewidth=1.2, **look)
        right.plot(number, np.ptp(seed.value) * units.scale, **look)
    phase_axis(left, len(seeds[0].value))
    left.set(ylabel=units.label, ylim=(-4, 104) if units.proportion else None)
    right.axhspan(*design["gap_ci"] * units.scale, color="0.9", zorder=0, label="95% interval")
    right.axhline(design["gap"] * units.scale, color="black", linewidth=1, label="mean")
    right.axhline(design["null_gap"] * units.scale, color="0.5", linestyle="--", label="chance")
    right.set(xlabel="seed, in the order given", ylabel=f"gap ({units.difference})", xticks=[])
    right.set_ylim(bottom=0)
    right.spines[["top", "right"]].set_visible(False)
    legend_above(right)
    return figure
