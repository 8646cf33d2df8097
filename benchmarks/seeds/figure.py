"""The gap against training, against heads, and against the price of closing it."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.seeds.runs import CODE, FAMILIES
from benchmarks.seeds.tables import Rows
from interp.plots.style import COLOURS, MARKERS, new_figure

# For each seed, the profile at each x.
Seeds = Mapping[int, Mapping[float, Sequence[float]]]
_LINES = (
    ("gap among the other phases", COLOURS[0], "o"),
    ("best phase less the last (the boundary, if W = S)", COLOURS[1], "s"),
    ("accuracy of the best phase", "0.55", "^"),
)


def figure(rows: Rows) -> Figure:
    drawn = new_figure(11, 6.6, "When the gap goes away: each seed, and their median")
    *trained, heads, remedies = drawn.subplots(2, 3, sharey=True).ravel()
    for axes, family in zip(trained, (*FAMILIES, "code-mini"), strict=True):
        seeds: dict[int, dict[float, Sequence[float]]] = {}
        for row in (row for row in rows if row["family"] == family):
            profiles = {int(step): x for step, x in row["snapshots"].items()}
            seeds.setdefault(row["seed"], {}).update(profiles | {row["steps"]: row["accuracy"]})
        _draw(axes, seeds)
        axes.set(title=family, xlabel="steps of training")

    seeds = {}
    for row in (row for row in rows if row["family"] not in (*FAMILIES, *CODE)):
        seeds.setdefault(row["seed"], {})[row["heads"] / len(row["accuracy"])] = row["accuracy"]
    _draw(heads, seeds)
    heads.set_xscale("log", base=2)
    heads.xaxis.set_major_formatter("{x:g}")
    heads.set(title="w4s4", xlabel="heads in a layer for each phase")

    _draw_prices(remedies, rows)
    for axes in drawn.axes:
        axes.set_ylim(-4, 104)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel("points")
    drawn.legend(*heads.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return drawn


def _draw(axes: Axes, seeds: Seeds) -> None:
    xs = sorted(next(iter(seeds.values())))
    profiles = 100 * np.array([[each[x] for x in xs] for each in seeds.values()])
    best = profiles.max(axis=2)
    series = np.ptp(profiles[..., :-1], axis=2), best - profiles[..., -1], best
    for values, (label, colour, marker) in zip(series, _LINES, strict=True):
        axes.plot(xs, values.T, color=colour, lw=0.6, alpha=0.35)
        axes.plot(xs, np.median(values, axis=0), color=colour, marker=marker, ms=4, label=label)


def _draw_prices(axes: Axes, rows: Rows) -> None:
    for family, marker, colour in zip(CODE, MARKERS[3:], COLOURS[2:], strict=False):
        runs = [row for row in rows if row["family"] == family]
        losses = [row["held_out_loss"] for row in runs]
        gaps = [100 * np.ptp(row["accuracy"]) for row in runs]
        axes.plot(losses, gaps, marker, color=colour, label=family)
    axes.set(title="the gap over all phases, and its price", xlabel="held-out loss (nats)")
    axes.legend(frameon=False, fontsize=9)
