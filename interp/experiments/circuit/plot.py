"""A circuit as a graph, beside what it does for each phase."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from interp.experiments.circuit.layout import Layout
from interp.plots.data import Curve, Frame
from interp.plots.profiles import draw_levels
from interp.plots.style import COLOURS, new_figure

_INPUTS = dict(zip(("v", "q", "k", "gate", "mlp", "logits"), (*COLOURS[:5], "0.35"), strict=True))
# Of a box's height, in rows.
_HALF = 0.14


def circuit_figure(
    layout: Layout | None, edges: Sequence[Mapping[str, Any]], curves: Sequence[Curve], frame: Frame
) -> Figure:
    rows = layout.parts["logits"][1] if layout else 0
    figure = new_figure(10 if layout else 7, max(4, 0.9 * rows + 1.5), frame.title)
    *graph, profile = figure.subplots(1, 2 if layout else 1, squeeze=False)[0]
    draw_levels(profile, curves, frame)
    if layout is not None:
        _draw_graph(graph[0], layout, edges)
    return figure


def _draw_graph(axes: Axes, layout: Layout, edges: Sequence[Mapping[str, Any]]) -> None:
    centred: dict[str, Any] = {"ha": "center", "va": "center"}
    for name, (x, row) in layout.parts.items():
        axes.bar(x, 2 * _HALF, 1, row - _HALF, color="0.96", edgecolor="0.3")
        axes.text(x, row, name, fontsize=9 if layout.width < 8 else 6, **centred)
    for number, (edge, places) in enumerate(zip(edges, layout.paths, strict=True)):
        points = []
        for (x, row), (to, _) in pairwise(places):
            points += [(x, row + _HALF), (x, row + 0.5), (to, row + 0.5), (to, row + 1 - _HALF)]
        codes = [Path.MOVETO, *([Path.LINETO, *[Path.CURVE4] * 3] * (len(places) - 1))[1:]]
        colour, share = _INPUTS[edge["input"]], edge["share"]
        look: dict[str, Any] = {"color": colour, "linewidth": 0.6 + 2.4 * min(1, abs(share))}
        look |= {"linestyle": "-" if share > 0 else "--", "mutation_scale": 11}
        axes.add_patch(FancyArrowPatch(path=Path(points, codes), arrowstyle="->", **look))
        label = f"{edge['input']} " if edge["input"] in ("q", "k", "v", "gate") else ""
        white = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
        x, y = np.mean(points[:4], axis=0) + np.array([0, 0.16 * (number % 3 - 1)])
        axes.text(x, y, f"{label}{share:.2f}", color=colour, fontsize=8, bbox=white, **centred)
    wide = max(2.5, layout.width / 2)
    axes.set(xlim=(-wide, wide), ylim=(-0.4, layout.parts["logits"][1] + 0.4))
    axes.set_title("on each path, its share of the sender's effect", fontsize=9)
    axes.axis("off")
