"""Accuracy by the query's phase and the key's, for a suite that varies both."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import spelled
from interp.common.units import ACCURACY
from interp.results.summary import Table
from interp.stats.haystacks import UNSHARED, Haystacks
from interp.stats.profile import Profile, counted_profile, share_intervals
from interp.stats.resampling import ALPHA, Array

_WIDEST_TABLE = 16


class QueryMap:
    """From hits [example, key's phase]. Example e has its query at phase e mod the modulus."""

    def __init__(self, correct: Array, haystacks: Haystacks = UNSHARED) -> None:
        self._haystacks = haystacks
        examples, modulus = correct.shape
        self._at = np.arange(examples)[:, None] % modulus == np.arange(modulus)
        self._hits, self._judged = np.nan_to_num(correct), np.isfinite(correct).astype(np.float64)
        self.hits, self.n = self._at.T @ self._hits, self._at.T @ self._judged

    @property
    def accuracy(self) -> Array:
        """[query's phase, key's phase]; NaN where nothing was asked."""
        return np.asarray(self.hits / np.where(self.n > 0, self.n, np.nan))

    @cached_property
    def _by_query(self) -> Profile | None:
        """An example's prompts are repeats of it. ``None`` until each phase has two examples."""
        if (self._at.T @ self._judged.any(axis=1).astype(int)).min() < 2:
            return None
        hits, totals = (self._at * x.sum(axis=1)[:, None] for x in (self._hits, self._judged))
        return counted_profile(hits, totals, haystacks=self._haystacks)

    def to_dict(self) -> dict[str, Any]:
        ci = [
            share_intervals(self._hits[at], self._judged[at], self._haystacks.among(at))
            for at in self._at.T
        ]
        summary: dict[str, Any] = {"n": self.n.astype(int), "accuracy": self.accuracy}
        summary["ci"] = np.where(self.n[..., None] > 0, ci, np.nan)
        names = {"mean": "value", "mean_ci": "ci"} | {x: x for x in ("gap", "gap_ci", "p_value")}
        return summary | {key: getattr(self._by_query, name, None) for key, name in names.items()}

    def table(self) -> Table:
        if len(self.n) > _WIDEST_TABLE:
            return Table({})
        cells = pd.DataFrame(self.accuracy).map(ACCURACY.number, na_action="ignore").fillna("")
        caption = "Accuracy in %, by the query's phase (rows) and the key's (columns):"
        return Table(cells.reset_index(names="query"), caption)

    def finding(self) -> str:
        if (profile := self._by_query) is None:
            return (
                f"To compare the query's phases, raise {spelled('examples')} to {2 * len(self.n)}."
            )
        found = "matters" if profile.p_value <= ALPHA else "has no detectable effect on the mean"
        return (
            f"The query's phase {found}: gap {ACCURACY.number(profile.gap)} points "
            f"{ACCURACY.span(profile.gap_ci)}, p = {profile.p_value:.2g}; the worst is "
            f"{profile.worst}, at {ACCURACY.amount(profile.value.min())}."
        )
