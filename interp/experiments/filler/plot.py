"""A next token's lead, by the length of the filler."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from interp.plots.style import COLOURS, MARKERS, legend_above, literal, new_figure
from interp.stats.resampling import Array


def filler_figure(
    lengths: Sequence[int], families: Mapping[str, Array], formula: str, title: str
) -> Figure:
    """A line for each family. It breaks where a value is unknown."""
    figure = new_figure(7, 3.6, title)
    axes = figure.subplots()
    axes.axhline(0, color="0.4", linewidth=1)
    for (family, values), colour, marker in zip(families.items(), COLOURS, MARKERS, strict=False):
        axes.plot(lengths, values, color=colour, marker=marker, ms=4, lw=1.2, label=family)
    axes.set(xlabel="tokens of filler", ylabel=literal(formula), ylim=(-1.05, 1.05))
    axes.set_xticks(lengths[:: -(-len(lengths) // 24)])
    axes.spines[["top", "right"]].set_visible(False)
    legend_above(axes, columns=5)
    return figure
