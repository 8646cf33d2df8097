"""Gate weights by slot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from interp.plots.data import rows_that_matter
from interp.plots.maps import label_rows
from interp.plots.style import SEQUENTIAL, new_figure
from interp.stats.resampling import Array


def gates_figure(panels: Mapping[str, Mapping[str, Array]], title: str) -> Figure:
    """A panel for each kind of gate, with a band for each head's weights [channel, slot]."""
    panels = _folded(panels)
    per_channel = any(len(x) > 1 for heads in panels.values() for x in heads.values())
    most = max(map(len, panels.values()))
    height = float(np.clip(most * (0.4 if per_channel else 0.2), 2.2, 10))
    figure = new_figure(1.5 + 3.3 * len(panels), height + 1.2, title)
    top = max(x.max() for heads in panels.values() for x in heads.values())
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (name, heads) in zip(row, panels.items(), strict=True):
        for at, weights in enumerate(heads.values()):
            extent = (-0.5, weights.shape[1] - 0.5, at + 0.5, at - 0.5)
            look: Any = {"aspect": "auto", "interpolation": "nearest"}
            image = axes.imshow(weights, SEQUENTIAL, vmin=0, vmax=top, extent=extent, **look)
            if at and per_channel:
                axes.axhline(at - 0.5, color="black", linewidth=0.8)
        axes.set(ylim=(len(heads) - 0.5, -0.5), xlabel="slot in the window")
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        label_rows(axes, list(heads))
    row[0].set_ylabel("KV head, and its channels" if per_channel else "KV head")
    figure.colorbar(image, ax=row, label="mean gate weight", aspect=30)
    return figure


def _folded(panels: Mapping[str, Mapping[str, Array]]) -> dict[str, dict[str, Array]]:
    """The heads that are far from uniform in any panel, and the mean of the others."""
    sharpness: dict[str, float] = {}
    for heads in panels.values():
        for name, weights in heads.items():
            own = float(weights.var(axis=1).mean())
            sharpness[name] = max(own, sharpness.get(name, 0))
    kept = {list(sharpness)[i] for i in rows_that_matter(list(sharpness.values()))}
    folded = {}
    for title, heads in panels.items():
        folded[title] = {name: x for name, x in heads.items() if name in kept}
        if others := [x.mean(axis=0) for name, x in heads.items() if name not in kept]:
            folded[title][f"mean of {len(others)} others"] = np.mean(others, axis=0)[None]
    return folded
