"""What a figure, or a panel of the page, draws. This imports no matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from interp.common.units import Units
from interp.stats.haystacks import Haystacks
from interp.stats.profile import Profile, mean_intervals
from interp.stats.resampling import Array

_ALL_UP_TO, _MOST = 12, 24
# Of the largest row.
_MATTERS = 0.1


class Frame(NamedTuple):
    """What stands around scores by phase."""

    units: Units
    boundaries: Sequence[int] = ()
    title: str = ""


class Curve(NamedTuple):
    label: str
    value: Array
    ci: Array

    @classmethod
    def of(cls, label: str, profile: Profile) -> "Curve":
        return cls(label, profile.value, profile.ci)

    @classmethod
    def mean(
        cls, label: str, table: Array, haystacks: Haystacks, proportion: bool = False
    ) -> "Curve":
        """Of a table [example, phase]."""
        return cls(label, table.mean(axis=0), mean_intervals(table, proportion, haystacks))

    def to_dict(self) -> dict[str, Array]:
        return {"value": self.value, "ci": self.ci}


class PhaseMap(NamedTuple):
    """A value for each row and phase: changes, or else ``levels``.

    With ``rest``, the rows that matter little are drawn as one.
    """

    rows: Mapping[str, Array]
    label: str
    rest: Literal["largest", "sum"] | None = None
    significant: np.ndarray | None = None
    levels: bool = False

    def drawn(self) -> tuple[Mapping[str, Array], np.ndarray | None]:
        if self.rest is None:
            return self.rows, self.significant
        return folded(self.rows, self.rest, self.significant)


def rows_that_matter(sizes: Sequence[float], marked: Sequence[bool] | None = None) -> list[int]:
    """In their own order: those that are large or ``marked``, as far as they fit."""
    size = np.nan_to_num(sizes)
    if len(size) <= _ALL_UP_TO:
        return list(range(len(size)))
    mark = np.zeros(len(size), bool) if marked is None else np.asarray(marked)
    order = np.lexsort([-size, ~mark])
    count = np.clip((mark | (size > _MATTERS * size.max())).sum(), 1, _MOST)
    # One row is not folded.
    return sorted(order[: len(size) if count == len(size) - 1 else count].tolist())


def folded(
    rows: Mapping[str, Array],
    rest: Literal["largest", "sum"],
    significant: np.ndarray | None = None,
) -> tuple[dict[str, Array], np.ndarray | None]:
    """The rows that matter, and one for the ``rest``; and ``significant`` to match."""
    names, table = list(rows), np.stack(list(rows.values()))
    marked = None if significant is None else [bool(row.any()) for row in significant]
    kept = rows_that_matter(np.abs(table).max(axis=1).tolist(), marked)
    shown, others = {names[i]: table[i] for i in kept}, np.delete(table, kept, axis=0)
    if not len(others):
        return shown, significant
    largest = np.take_along_axis(others, np.abs(others).argmax(axis=0)[None], axis=0)[0]
    shown[f"{rest} of {len(others)} others"] = others.sum(axis=0) if rest == "sum" else largest
    if significant is not None:
        significant = np.vstack([significant[kept], np.delete(significant, kept, 0).any(axis=0)])
    return shown, significant
