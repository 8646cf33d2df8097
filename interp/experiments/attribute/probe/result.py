"""What each head's entries store, beside recall."""

from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.units import ACCURACY
from interp.results.base import CLEAN, Result
from interp.results.panels import phase_map
from interp.results.summary import Summary, Table, cut_short
from interp.stats.fit import correlation
from interp.stats.profile import mean_intervals
from interp.stats.resampling import Array, bootstrap_sums, interval

BRANCHES = ("key", "value")
# A probe chooses among so many of the commonest tokens.
CLASSES = 256
_COLUMNS = (*BRANCHES, *(f"shuffled_{branch}" for branch in BRANCHES), "chance")
_SHOWN, _WIDEST = 8, 16
_SCALE = "tokens read back (%)"


def slot_name(head: str, slot: int) -> str:
    return f"{head} slot {slot}"


class Probes(Result):
    """How often a linear probe reads each slot's token back from an entry, on held-out prompts."""

    experiment = "attribute probe"
    _terms = ("Entry", "Slot", "Probe")
    _view = "attribution"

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
            draws = bootstrap_sums(counts[:, [0, 1, -1]])
            spans = {
                f"{x}_ci": interval(_share(draws[:, i], draws[:, 2]))
                for i, x in enumerate(BRANCHES)
            }
            about = {
                "n": counts[:, -1].sum(axis=0).astype(int),
                "phases": self._about["phases"][head],
            }
            probes[head] = {**self.probes[head], **spans, **about}
        return {
            "modulus": self.manifest.modulus,
            "notes": self.manifest.notes,
            "accuracy": self._recall,
            "chance": self._overall("chance"),
            "shuffled": self._shuffled,
            "probes": probes,
            "best": self._best,
            "correlation": self._correlation,
        }

    def plot(self) -> "plots.Figure":
        recall = plots.Curve("recall", self._recall, mean_intervals(self._table(CLEAN), True))
        curves = [recall]
        for name, label in (("key", "best key probe"), ("value", "best value probe, next token")):
            curves.append(plots.Curve(label, self._best[name], np.tile(self._best[name], (2, 1)).T))
        title = (
            f"{self.manifest.title}: what the entries store (chance "
            f"{ACCURACY.amount(self._overall('chance'))})"
        )
        return plots.head_map_figure(
            curves, self._rows(), ACCURACY, self.manifest.boundaries, title, _SCALE, levels=True
        )

    def _panel(self) -> dict[str, Any]:
        return phase_map(self, {"recall": self._recall, **self._rows()}, _SCALE, signed=False)

    def _summary(self) -> Summary:
        best, percent = self._best, _percent
        by_phase = {
            "phase": self._phase_labels(),
            "recall": map(percent, self._recall),
            "from a key": map(percent, best["key"]),
            "next from a value": map(percent, best["value"]),
            "both in one entry": map(percent, best["pair"]),
        }
        narrow = [head for head in self._ranked if len(self._about["phases"][head]) <= _WIDEST]
        by_slot = [
            {"head": head, "entry's": branch}
            | {f"slot {slot}": percent(x) for slot, x in enumerate(self.probes[head][branch])}
            for head in narrow[:_SHOWN]
            for branch in BRANCHES
        ]
        blank = {column: "" for row in sorted(by_slot, key=len, reverse=True) for column in row}
        tables = [
            Table(by_phase, "Recall, and the best probe for a token at that phase, in %:"),
            Table(
                [blank | row for row in by_slot],
                "The heads that store most, in %:",
                cut_short(len(by_slot) // 2, len(self.probes)),
            ),
        ]
        findings = [
            f"Guessing the commonest token scores {ACCURACY.amount(self._overall('chance'))}, and "
            f"probes fitted to shuffled tokens {ACCURACY.amount(self._shuffled)}."
        ]
        if self._correlation is not None:
            findings.append(
                f"Over the phases, recall has a correlation of {self._correlation:.2f} with how "
                "well one entry stores both a token and the next."
            )
        note = (
            "A probe shows what can be read linearly. The model may not use it, or may read more."
        )
        method = (
            f"Linear probes among up to {CLASSES} common tokens, fitted on other prompts; a head "
            "is a KV head"
        )
        return Summary(self._heading(method), tables, findings, [note])

    @property
    def _about(self) -> dict[str, Any]:
        return self.manifest.about

    @property
    def _recall(self) -> Array:
        return self._table(CLEAN).mean(axis=0)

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

    def _by_phase(self, head: str, by_slot: Array) -> Array:
        """The best of each phase's slots. NaN if the phases do not tell the head's slots apart."""
        stride, modulus = self._about["strides"][head], self.manifest.modulus
        best = np.full(stride, np.nan)
        np.fmax.at(best, self._about["phases"][head], by_slot)
        return np.resize(best, modulus) if modulus % stride == 0 else np.full(modulus, np.nan)

    def _rows(self) -> dict[str, Array]:
        shown = [x for x in self._ranked if self.manifest.modulus % self._about["strides"][x] == 0]
        return {
            f"{head} {branch}": np.nan_to_num(self._by_phase(head, self.probes[head][branch]))
            for head in self.probes
            if head in (shown or self._ranked)[:_SHOWN]
            for branch in BRANCHES
        }

    @cached_property
    def _best(self) -> dict[str, Array]:
        """Over heads, for a token at each phase: from a key; the next token from a value; and the
        lesser of the two in one entry, which is 0 where no window holds both."""
        found: dict[str, list[Array]] = {"key": [], "value": [], "pair": []}
        for head, probe in self.probes.items():
            pair = np.minimum(probe["key"], np.append(probe["value"][1:], 0))
            found["key"].append(self._by_phase(head, probe["key"]))
            found["value"].append(np.roll(self._by_phase(head, probe["value"]), -1))
            found["pair"].append(self._by_phase(head, pair))
        return {name: np.fmax.reduce(each) for name, each in found.items()}

    @property
    def _correlation(self) -> float | None:
        pair = self._best["pair"]
        return (
            correlation(pair, self._recall) if len(pair) > 2 and np.isfinite(pair).all() else None
        )


def _share(hits: Any, count: Any) -> Array:
    return np.asarray(hits / np.where(count > 0, count, np.nan))


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else ACCURACY.number(share)
