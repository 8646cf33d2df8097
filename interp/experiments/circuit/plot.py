"""A circuit as a graph, beside what it does for each phase."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from interp.common.units import ACCURACY
from interp.plots.profiles import Curve, draw_levels
from interp.plots.style import COLOURS, new_figure

_INPUTS = dict(zip(("v", "q", "k", "gate", "mlp", "logits"), (*COLOURS[:5], "0.35"), strict=True))


def circuit_figure(
    depths: Mapping[str, tuple[int, bool]],
    edges: Sequence[Mapping[str, Any]],
    curves: Sequence[Curve],
    boundaries: Sequence[int],
    title: str,
) -> Figure:
    levels = sorted(set(depths.values()))
    figure = new_figure(10 if depths else 7, max(4, 0.9 * len(levels) + 1.5), title)
    *graph, profile = figure.subplots(1, 2 if depths else 1, squeeze=False)[0]
    draw_levels(profile, curves, ACCURACY, boundaries)
    places = {"logits": np.array([0.0, len(levels)])}
    for height, level in enumerate(levels):
        names = [name for name in depths if depths[name] == level]
        # Levels lean to alternate sides, so that a long edge passes the nodes between.
        lean = 0.6 * (-1) ** height * (len(levels) > 1)
        for i, name in enumerate(names):
            places[name] = np.array([lean + 1.1 * (i - (len(names) - 1) / 2), height])
    for axes in graph:
        _draw_graph(axes, places, edges)
    return figure


def _draw_graph(
    axes: Axes, places: Mapping[str, np.ndarray], edges: Sequence[Mapping[str, Any]]
) -> None:
    box = {"boxstyle": "round,pad=0.35", "facecolor": "0.96", "edgecolor": "0.3"}
    for name, (x, y) in places.items():
        axes.text(x, y, name, ha="center", va="center", bbox=box, fontsize=9, zorder=4)
    drawn: dict[tuple[str, str], int] = {}
    for edge in edges:
        pair = edge["from"], edge["to"]
        drawn[pair] = drawn.get(pair, -1) + 1
        start, end, colour = places[pair[0]], places[pair[1]], _INPUTS[edge["input"]]
        bend = 0.25 * drawn[pair] + (0.2 if end[1] - start[1] > 1 and start[0] == end[0] else 0)
        look: dict[str, Any] = {"color": colour, "linewidth": 0.6 + 3 * min(1, abs(edge["share"]))}
        look |= {"linestyle": "-" if edge["share"] > 0 else "--", "shrinkA": 13, "shrinkB": 13}
        arc = f"arc3,rad={bend}"
        axes.add_patch(
            FancyArrowPatch(
                tuple(start),
                tuple(end),
                connectionstyle=arc,
                arrowstyle="-|>",
                mutation_scale=13,
                **look,
            )
        )
        dx, dy = end - start
        at = 0.4
        x, y = start + at * (end - start) + 2 * at * (1 - at) * bend * np.array([dy, -dx])
        label = f"{edge['input']} " if edge["input"] in ("q", "k", "v", "gate") else ""
        white = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
        axes.text(
            x,
            y,
            f"{label}{edge['share']:.2f}",
            color=colour,
            fontsize=8,
            ha="center",
            va="center",
            bbox=white,
            zorder=3,
        )
    wide = max(abs(x) for x, _ in places.values()) + 0.9
    axes.set(xlim=(-wide, wide), ylim=(-0.4, places["logits"][1] + 0.4), aspect="equal")
    axes.set_title("edges: share of the sender's effect", fontsize=9)
    axes.axis("off")
