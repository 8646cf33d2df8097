"""Whether rows that were computed twice are the same but for rounding."""

import numpy as np
import pandas as pd

# Of FP32, whose rounding depends on the shape of a batch.
ROUNDING = 1e-4


def disagreement(saved: pd.DataFrame, fresh: pd.DataFrame, rounding: float = ROUNDING) -> str:
    """A column in which they differ, or nothing.

    Rounding may tip a close choice, and so change a cell outright. That share of cells may.
    """
    if len(saved) != len(fresh):
        return "number of rows"
    for name in saved.columns.union(fresh.columns, sort=False):
        old, new = (_column(rows, name) for rows in (saved, fresh))
        if all(map(pd.api.types.is_numeric_dtype, (old, new))):
            same = np.isclose(old, new, rtol=rounding, atol=rounding, equal_nan=True)
        else:
            same = (old == new) | (old.isna() & new.isna())
        if np.mean(~same) > rounding:
            return str(name)
    return ""


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    """Shards are joined with empty cells where one lacks a column."""
    return (
        rows[name].reset_index(drop=True) if name in rows else pd.Series(np.nan, range(len(rows)))
    )
