"""The third shape of result: the shares of a whole at each phase."""

from abc import abstractmethod
from typing import Any, ClassVar

from interp import plots
from interp.common.units import Units
from interp.plots.data import Curve, PhaseMap
from interp.results.base import CLEAN, Result
from interp.results.panels import Guide, map_panel


class Shares(Result):
    """A map of the parts, under curves of the whole."""

    _view = "attribution"
    _guide: ClassVar[Guide] = Guide("", "Each row is one part's share at each phase.")

    @abstractmethod
    def _map(self) -> PhaseMap: ...

    def _curves(self) -> list[Curve]:
        return [self._curve(CLEAN)._replace(label="total")]

    def _json(self) -> dict[str, Any]:
        return {**self._settings, "modulus": self.manifest.modulus, "notes": self.manifest.notes}

    def plot(self) -> "plots.Figure":
        return plots.head_map_figure(self._curves(), self._map(), self._frame())

    def _panel(self) -> dict[str, Any]:
        return map_panel(self._map(), self, self._guide)


class LogitShares(Shares):
    """The whole is the answer's logit, or its lead."""

    @property
    def _units(self) -> Units:
        return Units("value", self._settings["target"], "logits", "logits")
