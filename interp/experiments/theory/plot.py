"""The idealised model's gates during training, and the phases that they end up covering."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from interp.plots.style import COLOURS, legend_above, new_figure
from interp.stats.resampling import Array


def theory_figure(
    steps: Sequence[int], first_run: Array, covered: Array, covered_ci: Array, independent: Array
) -> Figure:
    """``first_run`` is [head, branch, step, slot]; the rest are by number of phases covered."""
    figure = new_figure(10, 4.2, "Idealised model under gradient descent")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    for head, branches in enumerate(first_run):
        for weights, name, line in zip(branches, ("key", "value"), ("-", "--"), strict=True):
            peak, colour = int(weights[-1].argmax()), COLOURS[head % len(COLOURS)]
            left.plot(steps, weights, line, color=colour, linewidth=0.6, alpha=0.4)
            label = f"H{head} {name}, slot {peak}" if head < len(COLOURS) else None
            left.plot(steps, weights[:, peak], line, color=colour, label=label)
    left.plot([], [], color="0.5", linewidth=0.6, label="other slots")
    left.set(xlabel="step", ylabel="gate weight in the first run", xscale="symlog")
    left.set_xlim(left=0)

    counts = np.arange(len(covered))
    right.bar(counts - 0.2, 100 * covered, 0.4, color=COLOURS[0], label="trained")
    right.vlines(counts - 0.2, *(100 * covered_ci.T), color="black")
    right.bar(counts + 0.2, 100 * independent, 0.4, color="0.7", label="independent heads")
    right.set(xlabel="phases covered", ylabel="runs (%)", xticks=counts)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
        legend_above(axes)
    return figure
