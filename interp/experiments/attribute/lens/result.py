"""The result of the logit lens."""

from typing import Any

import numpy as np
import pandas as pd

from interp import plots
from interp.plots.data import PhaseMap
from interp.results.base import CLEAN
from interp.results.measure import Paired
from interp.results.panels import Guide, map_panel
from interp.results.summary import Table, cells
from interp.stats.resampling import Array

# A phase that is seldom right has no layer at which its answer appears.
_RECALLED = 0.2


class Lens(Paired):
    """The score by layer and phase, with each layer's residual stream read out as the last is."""

    experiment = "attribute lens"
    _view = "attribution"
    _guide = Guide(
        "The running sum after each layer was read out as the last one is.",
        "Go down a column to see after which layer the answer appears. That is the first with "
        "half the final accuracy.",
    )

    @property
    def layers(self) -> dict[str, Array]:
        """The metric at each phase, after the embedding and after each layer."""
        return {name: self._mean(name) for name in self._others}

    def _json(self) -> dict[str, Any]:
        layers = {name: self._levels(name) for name in self._others}
        return super()._json() | {"layers": layers, "appears": self._appears()}

    def plot(self) -> "plots.Figure":
        return plots.head_map_figure([self._curve(CLEAN)], self._map(), self._frame("logit lens"))

    def _method(self) -> str:
        return f"logit lens: {self._units.label} by phase, if the model ended after each layer"

    def _map(self) -> PhaseMap:
        return PhaseMap(self.layers, self._units.label, levels=True)

    def _appears(self) -> list[str | None]:
        """For each phase, the first layer with half the final accuracy."""
        names, final = list(self.layers), self.clean.accuracy
        reached = np.array([self._mean(name, "correct") >= final / 2 for name in names])
        return [
            names[at] if x >= _RECALLED else None
            for at, x in zip(reached.argmax(axis=0), final, strict=True)
        ]

    def _panel(self) -> dict[str, Any]:
        readouts = [
            f"At phase {phase}, the answer appears after {layer}."
            if layer
            else f"Phase {phase} is too seldom right for its answer to appear at any layer."
            for phase, layer in enumerate(self._appears())
        ]
        return map_panel(self._map(), self, self._guide) | {"readouts": readouts}

    def _tables(self) -> list[Table]:
        rows = [[name, *cells(value, self._units)] for name, value in self.layers.items()]
        rows.append(["appears", *(name or "-" for name in self._appears())])
        legend = "An answer appears at the first layer that has half the final accuracy."
        return [Table(pd.DataFrame(rows, columns=["after", *self._phase_labels()]), "", [legend])]
