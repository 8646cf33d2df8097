"""The result of path patching."""

from functools import cached_property
from typing import Any

import numpy as np

from interp.experiments.attribute.patch.result import Patching, source_words
from interp.results.base import CLEAN
from interp.results.panels import Guide
from interp.results.summary import Table, cut_short
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.resampling import Array, interval

ARROW = " -> "
_LISTED = 16


def share_of(path: Array, whole: Array, haystacks: Haystacks = UNSHARED) -> tuple[Array, Array]:
    """Of changes [example, ...]: the ratio of their means, and its interval."""
    draws = haystacks.bootstrap_means(np.stack([path, whole], axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.nan_to_num(draws[:, 0] / draws[:, 1])
        return path.mean(axis=0) / whole.mean(axis=0), interval(ratios)


class PathPatching(Patching):
    """Each path's effect, and its share of the effect of patching its sender along all paths."""

    experiment = "attribute path"
    _noun = "path"
    _guide = Guide(
        "A sender's output was replaced with that from a twin prompt, but only for one input of "
        "one later part.",
        "A row with an arrow is one such path, and a row without is the sender along all its "
        "paths. Red is a loss, and blue a gain.",
    )

    @cached_property
    def shares(self) -> dict[str, Array]:
        """For each path by phase; NaN where its sender has no detectable effect to share."""
        return {name: share for name, (share, _) in self._shares.items()}

    def _edit_json(self, i: int, name: str) -> dict[str, Any]:
        share = zip(("share", "share_ci"), self._shares.get(name, ()), strict=False)
        return super()._edit_json(i, name) | dict(share)

    @cached_property
    def _shares(self) -> dict[str, tuple[Array, Array]]:
        shares, clean = {}, self._table(CLEAN)
        significant = dict(zip(self.heads, self._effects.significant, strict=True))
        for name in (name for name in self.heads if ARROW in name):
            sender = name.partition(ARROW)[0]
            share, ci = np.full(clean.shape[1], np.nan), np.full((clean.shape[1], 2), np.nan)
            if (known := significant[sender]).any():
                path, whole = ((self._table(x) - clean)[:, known] for x in (name, sender))
                share[known], ci[known] = share_of(path, whole, self._haystacks)
            shares[name] = share, ci
        return shares

    def _method(self) -> str:
        return f"patching paths {source_words(self._settings)}"

    def _heading(self) -> list[str]:
        path = "A path leads from one part, its sender, to one input of a later part"
        return [*super()._heading(), path]

    def _tables(self) -> list[Table]:
        units, change, rows = self._units, self.change, []
        size = {name: np.abs(change[name]) * np.isfinite(x) for name, x in self.shares.items()}
        for name in sorted(size, key=lambda name: -size[name].max())[:_LISTED]:
            sender, (share, ci) = name.partition(ARROW)[0], self._shares[name]
            if np.isnan(share).all():
                continue
            phase = int((np.abs(change[sender]) * np.isfinite(share)).argmax())
            low, high = (round(end, 2) + 0 for end in ci[phase])
            rows.append(
                {
                    "path": name,
                    "at phase": phase,
                    "change": units.number(change[name][phase], signed=True),
                    "by all paths": units.number(change[sender][phase], signed=True),
                    "share": f"{round(share[phase], 2) + 0:.2f} [{low:.2f}, {high:.2f}]",
                }
            )
        legend = [
            f"Changes are in {units.label}, at the phase where the sender matters most. Paths "
            "interact, so shares need not add up to 1.",
            *cut_short(len(rows), len(size)),
        ]
        return [Table(rows, "", legend)]

    def _findings(self) -> list[str]:
        found = any(np.isfinite(share).any() for share in self.shares.values())
        return [] if found else ["No sender has a detectable effect."]
