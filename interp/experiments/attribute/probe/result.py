"""What each head's entries store, beside recall."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.units import ACCURACY
from interp.plots.data import Curve, PhaseMap
from interp.results.base import CLEAN
from interp.results.panels import Guide, map_panel
from interp.results.shares import Shares
from interp.results.summary import Table, cells, cut_short
from interp.stats.fit import correlation
from interp.stats.resampling import Array, interval

BRANCHES = ("key", "value")
# A probe chooses among so many of the commonest tokens.
CLASSES = 256
_COLUMNS = (*BRANCHES, *(f"shuffled_{branch}" for branch in BRANCHES), "chance")
_SHOWN, _WIDEST = 8, 16


def slot_name(head: str, slot: int) -> str:
    return f"{head} slot {slot}"


class Probes(Shares):
    """How often a linear probe reads each slot's token back from an entry, on held-out prompts."""

    experiment = "attribute probe"
    _guide = Guide(
        "An entry is the key and value that stand for a window. A probe is a classifier that "
        "reads one slot's token back from it.",
        "A column is a slot of the window, named by the phase of the token in it; where windows "
        "overlap, it is the best such slot. A fact needs its key and the next token from one "
        "entry. The first row is the model's own recall of a key in that slot.",
    )

    @cached_property
    def probes(self) -> dict[str, dict[str, Array]]:
        """By KV head: ``key``, ``value``, ``shuffled_key``, ``shuffled_value`` and ``chance``, each
        the accuracy at every slot."""
        return {
            head: {name: _share(x[:, i].sum(0), x[:, -1].sum(0)) for i, name in enumerate(_COLUMNS)}
            for head, x in self._counts.items()
        }

    def _json(self) -> dict[str, Any]:
        probes: dict[str, dict[str, Any]] = {}
        for head, counts in self._counts.items():
            draws = self._haystacks.bootstrap_sums(counts[:, [0, 1, -1]])
            spans = {
                f"{x}_ci": interval(_share(draws[:, i], draws[:, 2]))
                for i, x in enumerate(BRANCHES)
            }
            n, phases = counts[:, -1].sum(axis=0).astype(int), self._about["phases"][head]
            probes[head] = {**self.probes[head], **spans, "n": n, "phases": phases}
        return super()._json() | {
            "accuracy": self._recall,
            "chance": self._overall("chance"),
            "shuffled": self._shuffled,
            "probes": probes,
            "best": self._best,
            "correlation": self._correlation,
        }

    def plot(self) -> "plots.Figure":
        words = f"what the entries store (chance {ACCURACY.amount(self._overall('chance'))})"
        return plots.head_map_figure(self._curves(), self._map(), self._frame(words))

    def _method(self) -> str:
        return (
            f"linear probes among up to {CLASSES} common tokens, fitted on other prompts; LxHy is "
            "KV head y of layer x"
        )

    def _heading(self) -> list[str]:
        probe = (
            "A probe reads a token back from an entry, the key and value that stand for a window"
        )
        return [*super()._heading(), probe]

    def _curves(self) -> list[Curve]:
        labels = {"key": "best key probe", "value": "best value probe, next token"}
        best = (Curve(labels[x], self._best[x], np.tile(self._best[x], (2, 1)).T) for x in labels)
        return [self._curve(CLEAN)._replace(label="recall"), *best]

    def _panel(self) -> dict[str, Any]:
        probes = self._map()
        cells = probes._replace(rows={"recall": self._recall, **probes.rows})
        readouts = [*map(self._at_phase, range(self.manifest.modulus))]
        axis = "slot, by its token's phase"
        return map_panel(cells, self, self._guide) | {"readouts": readouts, "axis": axis}

    def _at_phase(self, phase: int) -> str:
        recall = f"With the key at phase {phase}, recall is {ACCURACY.amount(self._recall[phase])}."
        if np.isnan(self._best["key"][phase]):
            return f"{recall} These phases do not tell any head's slots apart."
        key, value, pair = (ACCURACY.amount(x[phase]) for x in self._best.values())
        return (
            f"{recall} The best probes read the token in its slot back in {key}, the next token in "
            f"{value}, and both from one entry in {pair}."
        )

    def _tables(self) -> list[Table]:
        by_phase = {
            "recall": self._recall,
            "from a key": self._best["key"],
            "next from a value": self._best["value"],
            "both in one entry": self._best["pair"],
        }
        narrow = [head for head in self._ranked if len(self._about["phases"][head]) <= _WIDEST]
        by_slot = [
            {"head": head, "entry's": branch}
            | {f"slot {i}": x for i, x in enumerate(cells(self.probes[head][branch], ACCURACY))}
            for head in narrow[:_SHOWN]
            for branch in BRANCHES
        ]
        blank = {column: "" for row in sorted(by_slot, key=len, reverse=True) for column in row}
        legend = cut_short(len(by_slot) // 2, len(self.probes))
        return [
            self._by_phase(
                by_phase,
                "Recall, and the best probes for the token at that phase and the next, in %:",
            ),
            Table(
                [blank | row for row in by_slot],
                "The heads that store most, in % by slot (place in the window):",
                legend,
            ),
        ]

    def _findings(self) -> list[str]:
        findings = [
            f"Guessing the commonest token scores {ACCURACY.amount(self._overall('chance'))}, and "
            f"probes fitted to shuffled tokens {ACCURACY.amount(self._shuffled)}."
        ]
        if self._correlation is not None:
            findings.append(
                f"Over the phases, recall has a correlation of {self._correlation:.2f} with how "
                "well one entry stores both a token and the next."
            )
        return findings

    def _notes(self) -> list[str]:
        return [
            "A probe shows what can be read linearly. The model may not use it, or may read more."
        ]

    @property
    def _recall(self) -> Array:
        return self._mean(CLEAN)

    @cached_property
    def _counts(self) -> dict[str, Array]:
        """By head, [example, column, slot]. The last column counts the tokens that were read."""
        sums = self.rows.groupby(["condition", "example"])[[*_COLUMNS, "n"]].sum()
        return {
            head: np.stack([sums.loc[slot_name(head, i)] for i in range(len(phases))], axis=2)
            for head, phases in self._about["phases"].items()
        }

    def _overall(self, column: str) -> float:
        return float(_share(self.rows[column].sum(), self.rows.n.sum()))

    @property
    def _shuffled(self) -> float:
        return float(np.mean([self._overall(f"shuffled_{branch}") for branch in BRANCHES]))

    @property
    def _ranked(self) -> list[str]:
        def most(head: str) -> float:
            return float(np.nan_to_num([self.probes[head][x] for x in BRANCHES]).max(axis=1).sum())

        return sorted(self.probes, key=most, reverse=True)

    def _best_slot(self, head: str, by_slot: Array) -> Array:
        """The best of each phase's slots. NaN if the phases do not tell the head's slots apart."""
        stride, modulus = self._about["strides"][head], self.manifest.modulus
        best = np.full(stride, np.nan)
        np.fmax.at(best, self._about["phases"][head], by_slot)
        return np.resize(best, modulus) if modulus % stride == 0 else np.full(modulus, np.nan)

    def _map(self) -> PhaseMap:
        shown = [x for x in self._ranked if self.manifest.modulus % self._about["strides"][x] == 0]
        rows = {
            f"{head} {branch}": np.nan_to_num(self._best_slot(head, self.probes[head][branch]))
            for head in self.probes
            if head in (shown or self._ranked)[:_SHOWN]
            for branch in BRANCHES
        }
        return PhaseMap(rows, "tokens read back (%)", levels=True)

    @cached_property
    def _best(self) -> dict[str, Array]:
        """Over heads, for a token at each phase: from a key; the next token from a value; and the
        lesser of the two in one entry, which is 0 where no window holds both."""
        found: dict[str, list[Array]] = {"key": [], "value": [], "pair": []}
        for head, probe in self.probes.items():
            pair = np.minimum(probe["key"], np.append(probe["value"][1:], 0))
            found["key"].append(self._best_slot(head, probe["key"]))
            found["value"].append(np.roll(self._best_slot(head, probe["value"]), -1))
            found["pair"].append(self._best_slot(head, pair))
        return {name: np.fmax.reduce(each) for name, each in found.items()}

    @property
    def _correlation(self) -> float | None:
        pair = self._best["pair"]
        return (
            correlation(pair, self._recall) if len(pair) > 2 and np.isfinite(pair).all() else None
        )


def _share(hits: Any, count: Any) -> Array:
    return np.asarray(hits / np.where(count > 0, count, np.nan))
