"""The visual language that all figures share."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from interp.common.writing import write_sealed
from interp.errors import printable

# Okabe and Ito's colour-blind-safe palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vPX"
DIVERGING = "RdBu"
SEQUENTIAL = "Blues"
_EVERY_TICK = 24


class NotebookFigure(Figure):
    """Shows itself in a notebook even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=100)
        return png.getvalue()


def new_figure(width: float, height: float, title: str) -> Figure:
    figure = NotebookFigure(figsize=(width, height), dpi=130, layout="constrained")
    figure.suptitle(literal(title), fontsize=11, wrap=True)
    return figure


def write_figure(figure: Figure, path: Path, dpi: int | None = None) -> None:
    """Text stays editable in SVG, and a PDF has the TrueType fonts that journals ask for."""
    data = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(data, format=path.suffix[1:].lower(), dpi=dpi)
    write_sealed(path, data.getvalue())


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return printable(text).replace("$", r"\$")


def phase_axis(axes: Axes, modulus: int, boundaries: Sequence[int] = ()) -> None:
    """Put phases on the x axis, with a grey band at each window boundary."""
    axes.set_xlim(-0.5, modulus - 0.5)
    axes.set_xlabel(f"phase (position mod {modulus})")
    if modulus <= _EVERY_TICK:
        axes.set_xticks(range(modulus))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for phase in boundaries:
        label = "window boundary" if phase == boundaries[0] else None
        axes.axvspan(phase - 0.5, phase + 0.5, color="0.9", zorder=0, linewidth=0, label=label)
    axes.spines[["top", "right"]].set_visible(False)


def legend_above(axes: Axes, columns: int = 3) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, fontsize=9)
