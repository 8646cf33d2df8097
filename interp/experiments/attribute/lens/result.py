"""The result of the logit lens."""

from typing import Any

import numpy as np
import pandas as pd

from interp import plots
from interp.results.base import CLEAN
from interp.results.measure import Paired
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table
from interp.stats.profile import mean_intervals
from interp.stats.resampling import Array

# A phase that is seldom right has no layer at which its answer appears.
_RECALLED = 0.2


class Lens(Paired):
    """The score by layer and phase, with each layer's residual stream read out as the last is."""

    experiment = "attribute lens"
    _view = "attribution"

    @property
    def layers(self) -> dict[str, Array]:
        """The metric at each phase, after the embedding and after each layer."""
        return {
            name: self._table(name).mean(axis=0) for name in self.manifest.identity.conditions[1:]
        }

    def _json(self) -> dict[str, Any]:
        layers = {
            name: {
                "accuracy": self._table(name, "correct").mean(axis=0),
                "value": value,
                "value_ci": mean_intervals(self._table(name), self._units.proportion),
            }
            for name, value in self.layers.items()
        }
        summary = {"metric": self.manifest.metric, "clean": self.clean.to_dict(), "layers": layers}
        return summary | {"appears": self._appears()}

    def plot(self) -> "plots.Figure":
        curve = plots.Curve(CLEAN, self._clean.value, self._clean.ci)
        title, units = f"{self.manifest.title}: logit lens", self._units
        return plots.head_map_figure(
            [curve], self.layers, units, self.manifest.boundaries, title, units.label, levels=True
        )

    def _appears(self) -> list[str | None]:
        """For each phase, the first layer with half the final accuracy."""
        names, final = list(self.layers), self.clean.accuracy
        reached = np.array(
            [self._table(name, "correct").mean(axis=0) >= final / 2 for name in names]
        )
        return [
            names[at] if x >= _RECALLED else None
            for at, x in zip(reached.argmax(axis=0), final, strict=True)
        ]

    def _panel(self) -> dict[str, Any]:
        scale = f"{self._units.label} after each layer"
        return phase_map(self, self.layers, scale, signed=not self._units.proportion)

    def _summary(self) -> Summary:
        rows = [[name, *map(self._units.number, value)] for name, value in self.layers.items()]
        rows.append(["appears", *(name or "-" for name in self._appears())])
        method = f"Logit lens: {self._units.label} by phase, if the model ended after each layer"
        cells = pd.DataFrame(rows, columns=["after", *self._phase_labels()])
        legend = "An answer appears at the first layer that has half the final accuracy."
        return Summary(self._heading(method), [Table(cells, legend=[legend])])
