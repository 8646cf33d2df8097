"""What each intervention gives, against what it costs."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from interp.plots.data import Frame
from interp.plots.style import COLOURS, MARKERS, literal, new_figure
from interp.stats.profile import Profile

# Rows whose caches are within this share of the axis stand so many points apart.
_NEAR, _APART, _WIDEST = 0.015, 7, 70


def cost_figure(
    labels: Sequence[str], profiles: Sequence[Profile], sizes: Sequence[float], frame: Frame
) -> Figure:
    """The names are in a legend, since rows often share a cache and a score."""
    scale = frame.units.scale
    figure = new_figure(7, 3.9 + 0.2 * len(labels), frame.title)
    axes = figure.subplots()
    for i, (label, profile, size) in enumerate(zip(labels, profiles, sizes, strict=True)):
        near = np.flatnonzero(np.abs(np.subtract(sizes, size)) <= _NEAR * max(sizes)).tolist()
        aside = (near.index(i) - (len(near) - 1) / 2) * min(_APART, _WIDEST / len(near))
        place = offset_copy(axes.transData, figure, x=aside, units="points")
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[(i + i // len(COLOURS)) % len(MARKERS)]
        axes.plot([size] * 2, profile.worst_ci * scale, color=colour, lw=1.2, transform=place)
        worst = profile.value.min() * scale
        axes.plot(size, worst, marker, color=colour, label=literal(label), transform=place)
    best = profiles[0].value.max() * scale
    axes.axhline(best, color="0.5", linestyle="--", linewidth=1, label="its best phase, as it is")
    ends = scale * np.concatenate([profile.worst_ci for profile in profiles])
    axes.update_datalim([(0, best), *((1.1 * max(sizes), y) for y in ends[np.isfinite(ends)])])
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.set_xlabel("cache (numbers per token; equal ones stand side by side)")
    axes.set_ylabel(f"{frame.units.label} at the worst phase")
    if frame.units.proportion:
        axes.set_ylim(-4, 104)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", frameon=False, fontsize=9)
    return figure
