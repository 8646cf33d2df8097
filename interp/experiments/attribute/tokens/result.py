"""The result of attribution to source tokens."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.units import ACCURACY, Units
from interp.results.base import CLEAN, Result
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table
from interp.stats.resampling import Array, bootstrap_means, interval

ROLES = ("value", "key", "query", "other")
ROUTES = ("entry", "raw")
SOURCES = [f"{route}_{role}" for route in ROUTES for role in ROLES]
_TOKENS = {
    "value": "the value's token",
    "key": "the key's token",
    "query": "the final token",
    "other": "other tokens",
}
# More than rounding, as a part of the largest share.
_UNEXPLAINED = 0.01


def _words(head: str, source: str) -> str:
    route, role = source.split("_")
    return (
        f"{_TOKENS[role]} through {head}'s entry"
        if route == "entry"
        else f"{_TOKENS[role]}, read raw by {head}"
    )


class TokenShares(Result):
    """Which tokens each head's attention, and its share of the answer's logit, come from."""

    experiment = "attribute tokens"
    _terms = ("Entry", "Share")
    _view = "attribution"

    @cached_property
    def sources(self) -> dict[str, dict[str, Array]]:
        """For each head and each source, such as ``entry_value``, the mean share at each phase."""
        heads = self.manifest.identity.conditions[1:]
        return {head: {x: self._mean(head, f"share_{x}") for x in SOURCES} for head in heads}

    def _json(self) -> dict[str, Any]:
        heads = {
            head: {
                "value": self._mean(head, "value"),
                "share": shares,
                "attention": {x: self._mean(head, f"attention_{x}") for x in (*SOURCES, "sink")},
                "remainder": self._remainder(head),
            }
            for head, shares in self.sources.items()
        }
        summary = {
            **self.manifest.identity.settings,
            "modulus": self.manifest.modulus,
            "notes": self.manifest.notes,
            "total": self._mean(CLEAN, "value"),
            "largest": self._largest,
            "heads": heads,
        }
        return summary

    def plot(self) -> "plots.Figure":
        shown, _ = plots.folded(self._by_source, "sum")
        total = self._table(CLEAN)
        curve = plots.Curve("total", total.mean(axis=0), interval(bootstrap_means(total)))
        title = f"{self.manifest.title}: the source tokens of the answer's {self._units.name}"
        return plots.head_map_figure(
            [curve], shown, self._units, self.manifest.boundaries, title, "share (logits)"
        )

    @property
    def _by_source(self) -> dict[str, Array]:
        return {
            f"{head} {x.replace('_', ' ')}": share
            for head, each in self.sources.items()
            for x, share in each.items()
        }

    @property
    def _units(self) -> Units:
        return Units("value", self.manifest.identity.settings["target"], "logits", "logits")

    def _mean(self, head: str, column: str) -> Array:
        return self._table(head, column).mean(axis=0)

    def _remainder(self, head: str) -> Array:
        return self._mean(head, "value") - sum(self.sources[head].values())

    @cached_property
    def _largest(self) -> list[dict[str, Any]]:
        """For each phase, the head and source with the greatest share."""
        pairs, found = [(head, x) for head in self.sources for x in SOURCES], []
        for phase, best in enumerate(
            np.argmax([self.sources[head][x] for head, x in pairs], axis=0)
        ):
            head, source = pairs[best]
            shares = self._table(head, f"share_{source}")[:, phase]
            found.append(
                {
                    "head": head,
                    "source": source,
                    "share": shares.mean(),
                    "share_ci": interval(bootstrap_means(shares)),
                    "attention": self._mean(head, f"attention_{source}")[phase],
                }
            )
        return found

    def _panel(self) -> dict[str, Any]:
        scale = f"direct share of the {self._units.name} (logits)"
        return phase_map(self, self._by_source, scale, rest="sum")

    def _summary(self) -> Summary:
        units, largest = self._units, self._largest
        table = {
            "phase": self._phase_labels(),
            units.name: [*map(units.number, self._mean(CLEAN, "value"))],
            "largest source": [_words(x["head"], x["source"]) for x in largest],
            "share": [units.change(x["share"], x["share_ci"]) for x in largest],
            "attention %": [ACCURACY.number(x["attention"]) for x in largest],
        }
        notes = [
            "Shares are direct: a head that works through later ones gets no credit, and one that "
            "reads the final token may be passing on what an earlier head fetched. Method path "
            "shows that."
        ]
        left = max(np.abs(self._remainder(head)).max() for head in self.sources)
        if left > _UNEXPLAINED * max(abs(x["share"]) for x in largest):
            notes.append(
                f"Up to {units.amount(left)} of a head's share belong to no token: its entries "
                "were edited or rounded."
            )
        heading = self._heading(f"Source tokens of the answer's {units.name}; {self._unit()}")
        return Summary(heading, [Table(table)], notes=notes)
