"""One prompt's source tokens at each phase."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from interp.plots.style import COLOURS, DIVERGING, literal, new_figure
from interp.stats.resampling import Array

_MOST_TOKENS = 60
_LONGEST = 14


def trace_figure(
    texts: Sequence[str],
    table: Array,
    probability: Array,
    phases: Sequence[str],
    label: str,
    title: str,
) -> Figure:
    """``table`` is [phase, token]. Of a long prompt, the tokens that matter most are drawn."""
    shown = np.sort(np.abs(table).max(axis=0).argsort(kind="stable")[-_MOST_TOKENS:])
    figure = new_figure(max(7, 0.16 * len(shown) + 3.5), min(9, 0.3 * len(table) + 2.4), title)
    bars, axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 5))
    bars.barh(range(len(table)), 100 * probability, color=COLOURS[0])
    bars.set(xlim=(0, 100), xlabel="P(answer) (%)", ylabel="phase")
    step = -(-len(table) // 24)
    bars.set_yticks(range(0, len(table), step), phases[::step])
    bars.spines[["top", "right"]].set_visible(False)
    limit = max(np.abs(table).max(), 1e-6)
    image = axes.imshow(table[:, shown], DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
    names = [literal(ascii(texts[i].strip() or texts[i])[1:-1][:_LONGEST]) for i in shown]
    axes.set_xticks(range(len(shown)), names, rotation=90, fontsize=8)
    some = f", the {len(shown)} of {len(texts)} that matter most" if len(shown) < len(texts) else ""
    axes.set_xlabel(f"source token{some}")
    figure.colorbar(image, ax=axes, label=label)
    return figure
