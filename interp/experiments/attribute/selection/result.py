"""The needle's rank in each indexer, and the scores when the selection is overruled."""

from typing import Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.advice import spelled
from interp.common.units import ACCURACY
from interp.results.base import CLEAN
from interp.results.edits import EditResult
from interp.results.panels import Guide
from interp.results.summary import Table, cells

FORCED = ("needle in", "other in", "needle out")
KEEP_ALL = "keep all"
TOKENS = ("key", "value")
_ACTIONS = {
    "needle in": "Forcing the needle's blocks in",
    "other in": "Forcing another record's blocks in",
    "needle out": "Forcing the needle's blocks out",
    KEEP_ALL: "Keeping every block",
}


def column(token: str, name: str, layer: int) -> str:
    return f"{token}_{name}_L{layer}"


class SelectionEffects(EditResult):
    """Clean scores and ranks, and the scores under each change of the selection."""

    experiment = "attribute selection"
    _noun, _key, _verb = "change", "changes", "Setting the"
    _guide = Guide(
        "An indexer selects the blocks that a query may read. Those of the needle, the record "
        "asked for, were forced in or out.",
        "Each row is a change in the score; red is a loss, and blue a gain. If “needle in” gains "
        "and “other in” does not, the selection loses the fact.",
    )

    @property
    def ranks(self) -> pd.DataFrame:
        """By token, layer and phase: the median ``rank`` from 1, and how often it was ``kept``."""
        by_phase = self.rows[self.rows.condition == CLEAN].groupby("phase")
        tables = {
            (token, layer): pd.DataFrame(
                {
                    "rank": by_phase[column(token, "rank", layer)].median(),
                    "kept": by_phase[column(token, "kept", layer)].mean(),
                }
            )
            for token in TOKENS
            for layer in self._about["layers"]
        }
        return pd.concat(tables, names=["token", "layer"]).sort_index()

    def _json(self) -> dict[str, Any]:
        ranks: dict[str, dict[str, Any]] = {token: {} for token in TOKENS}
        for (token, layer), table in self.ranks.groupby(["token", "layer"]):
            ranks[str(token)][f"L{layer}"] = table.to_dict("list")
        about = {name: self._about[name] for name in ("budget", "blocks")}
        return super()._json() | about | {"ranks": ranks}

    def plot(self) -> "plots.Figure":
        from interp.experiments.attribute.selection.plot import selection_figure

        levels = [*map(self._curve, (CLEAN, *self.heads))]
        ranks = {name: table["rank"].to_numpy() for name, table in self._best_layers().items()}
        return self._shaded(selection_figure(levels, ranks, self._about["budget"], self._frame()))

    def _method(self) -> str:
        return "overruling the indexer"

    def _action(self, name: str) -> str:
        if name == "other in" and "scheme" in self._about:
            return "Forcing as many other blocks in"
        return _ACTIONS.get(name) or f"A {name.replace(' ', ' of ')}"

    def _best_layers(self) -> dict[str, pd.DataFrame]:
        """For the key and for the value, the layer that ranks it highest."""
        ranks, best = self.ranks, {}
        for token in TOKENS:
            layer = ranks.loc[token, "rank"].groupby("layer").mean().fillna(np.inf).idxmin()
            best[f"{token} in L{layer}"] = ranks.loc[token].loc[layer]
        return best

    def _heading(self) -> list[str]:
        budget, blocks = self._about["budget"], self._about["blocks"]
        return [
            *super()._heading(),
            f"A query keeps {budget or 'all'} of up to {blocks} blocks, which the indexer selects; "
            "the needle is the record asked for",
        ]

    def _tables(self) -> list[Table]:
        units, queries, ranks = self._units, self._settings["last"], {}
        for name, table in self._best_layers().items():
            ranks[f"rank of the {name}"] = ["-" if np.isnan(x) else f"{x:g}" for x in table["rank"]]
            ranks[f"{name.split()[0]} kept %"] = cells(table.kept.to_numpy(), ACCURACY)
        scores = {name: self._mean(name) for name in (CLEAN, *self.heads)}
        forced = f"the last {queries} queries" if queries else "every query after the cut"
        whose = "needle's first and last blocks" if "scheme" in self._about else "needle's blocks"
        ranked = f"The last query's median rank of the {whose}, in the layer that ranks them"
        scored = f"The {units.name} ({units.level}), as it is (clean) and forced for {forced}:"
        return [
            self._by_phase(ranks, f"{ranked} highest:"),
            self._by_phase(scores, scored),
            self._straddling_table(),
        ]

    def _findings(self) -> list[str]:
        return [*self._straddling(), *map(self._finding, self.heads)]

    def _notes(self) -> list[str]:
        if 0 < self._about["budget"] < self._about["blocks"] or "scheme" in self._about:
            return super()._notes()
        fits = f"Every block fits the budget, so none is dropped: raise {spelled('length')}."
        return [fits, *super()._notes()]
