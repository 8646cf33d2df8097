"""Gate weights by slot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from interp.plots.maps import label_rows
from interp.plots.style import SEQUENTIAL, new_figure
from interp.stats.resampling import Array


def gates_figure(panels: Mapping[str, Mapping[str, Array]], title: str) -> Figure:
    """A panel for each kind of gate, with a band for each head's weights [channel, slot].

    A band's channels are sorted by their favourite slot, so groups of them show as steps.
    """
    per_channel = any(len(x) > 1 for heads in panels.values() for x in heads.values())
    most = max(map(len, panels.values()))
    height = float(np.clip(most * (0.4 if per_channel else 0.13), 2.5, 10))
    figure = new_figure(1.5 + 2.8 * len(panels), height + 1.2, title)
    top = max(x.max() for heads in panels.values() for x in heads.values())
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (name, heads) in zip(row, panels.items(), strict=True):
        for at, weights in enumerate(heads.values()):
            ordered = weights[np.lexsort([-weights.max(axis=1), weights.argmax(axis=1)])]
            extent = (-0.5, weights.shape[1] - 0.5, at + 0.5, at - 0.5)
            look: Any = {"aspect": "auto", "interpolation": "nearest"}
            image = axes.imshow(ordered, SEQUENTIAL, vmin=0, vmax=top, extent=extent, **look)
            if at and per_channel:
                axes.axhline(at - 0.5, color="black", linewidth=0.8)
        axes.set(ylim=(len(heads) - 0.5, -0.5), xlabel="slot in the window")
        axes.set_title(name, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        label_rows(axes, list(heads))
    row[0].set_ylabel("KV head, channels sorted by favourite slot" if per_channel else "KV head")
    figure.colorbar(image, ax=row, label="mean gate weight", aspect=30)
    return figure
