"""The result of attribution to source tokens."""

from functools import cached_property
from typing import Any

import numpy as np

from interp.common.units import ACCURACY
from interp.plots.data import PhaseMap
from interp.results.base import CLEAN
from interp.results.panels import Guide
from interp.results.shares import LogitShares
from interp.results.summary import Table
from interp.stats.resampling import Array, interval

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


class TokenShares(LogitShares):
    """Which tokens each head's attention, and its share of the answer's logit, come from."""

    experiment = "attribute tokens"
    _guide = Guide(
        "A logit is the model's score for a token. Each head's share of it was split among the "
        "tokens that the head read, raw or through a window's entry.",
        "A row names a head, a route and a token: the value, the key, the final one (query), or "
        "any other. Blue speaks for the right answer, and red against it.",
    )

    @cached_property
    def sources(self) -> dict[str, dict[str, Array]]:
        """For each head and each source, such as ``entry_value``, the mean share at each phase."""
        return {head: {x: self._mean(head, f"share_{x}") for x in SOURCES} for head in self._others}

    def _json(self) -> dict[str, Any]:
        heads = {
            head: {
                "value": self._mean(head),
                "share": shares,
                "attention": {x: self._mean(head, f"attention_{x}") for x in (*SOURCES, "sink")},
                "remainder": self._remainder(head),
            }
            for head, shares in self.sources.items()
        }
        summary = {"total": self._mean(CLEAN), "largest": self._largest, "heads": heads}
        return super()._json() | summary

    def _method(self) -> str:
        return f"source tokens of the answer's {self._units.name}"

    def _map(self) -> PhaseMap:
        rows = {
            f"{head} {x.replace('_', ' ')}": share
            for head, each in self.sources.items()
            for x, share in each.items()
        }
        return PhaseMap(rows, "direct share (logits)", "sum")

    def _remainder(self, head: str) -> Array:
        return self._mean(head) - sum(self.sources[head].values())

    @cached_property
    def _largest(self) -> list[dict[str, Any]]:
        """For each phase, the head and source with the greatest share."""
        pairs, found = [(head, x) for head in self.sources for x in SOURCES], []
        bests = np.argmax([self.sources[head][x] for head, x in pairs], axis=0)
        for phase, (head, source) in enumerate(pairs[best] for best in bests):
            shares = self._table(head, f"share_{source}")[:, phase]
            found.append(
                {
                    "head": head,
                    "source": source,
                    "share": shares.mean(),
                    "share_ci": interval(self._haystacks.bootstrap_means(shares)),
                    "attention": self._mean(head, f"attention_{source}")[phase],
                }
            )
        return found

    def _panel(self) -> dict[str, Any]:
        readouts = [
            f"At phase {phase}, the largest source is {_words(x['head'], x['source'])}, with "
            f"{self._units.amount(x['share'])} {self._units.span(x['share_ci'])}."
            for phase, x in enumerate(self._largest)
        ]
        return super()._panel() | {"readouts": readouts}

    def _tables(self) -> list[Table]:
        units, largest = self._units, self._largest
        table = {
            units.name: self._mean(CLEAN),
            "largest source": [_words(x["head"], x["source"]) for x in largest],
            "share": [units.change(x["share"], x["share_ci"]) for x in largest],
            "attention %": [ACCURACY.number(x["attention"]) for x in largest],
        }
        legend = f"A share is what a source adds to the {units.name}. An entry is a pooled window."
        return [self._by_phase(table, legend=[legend])]

    def _notes(self) -> list[str]:
        notes = [
            "Shares are direct: a head that works through later ones gets no credit, and one that "
            "reads the final token may be passing on what an earlier head fetched. Method path "
            "shows that."
        ]
        left = max(np.abs(self._remainder(head)).max() for head in self.sources)
        if left > _UNEXPLAINED * max(abs(x["share"]) for x in self._largest):
            notes.append(
                f"Up to {self._units.amount(left)} of a head's share belong to no token: its "
                "entries were edited or rounded."
            )
        return notes
