"""Choosing the rows of a map that matter. This imports no matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from interp.stats.resampling import Array

_ALL_UP_TO, _MOST = 12, 24
# Of the largest row.
_MATTERS = 0.1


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
