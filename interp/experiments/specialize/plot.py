"""Where each head's knockout breaks answers, and its index beside chance."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from interp.plots.data import Frame
from interp.plots.maps import label_rows
from interp.plots.style import COLOURS, SEQUENTIAL, new_figure, phase_axis
from interp.stats.specialize import Verdict


def specialists_figure(heads: Mapping[str, Verdict], frame: Frame) -> Figure:
    verdicts, rows = list(heads.values()), np.arange(len(heads))
    figure = new_figure(8.5, float(np.clip(0.25 * len(heads), 1.5, 9)) + 1.9, frame.title)
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    rates = 100 * np.stack([verdict.rate for verdict in verdicts])
    phase_axis(left, rates.shape[1], frame.boundaries)
    image = left.imshow(rates, SEQUENTIAL, vmin=0, vmax=100, aspect="auto", zorder=1)
    label_rows(left, list(heads))
    left.set_ylabel("knockout")
    figure.colorbar(image, ax=left, label="right answers broken (%)")

    right.barh(rows, [v.null_index for v in verdicts], color="0.8", label="by chance")
    for confirmed, marker, label in ((True, "o", "confirmed"), (False, "x", "not confirmed")):
        chosen = [i for i in rows if verdicts[i].confirmed == confirmed]
        indices = [verdicts[i].index for i in chosen]
        right.plot(indices, chosen, marker, color=COLOURS[0 if confirmed else 1], label=label)
    right.set(xlim=(0, 1.05), xlabel="specialization index")
    right.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *right.get_legend_handles_labels(),
        loc="outside lower right",
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    return figure
