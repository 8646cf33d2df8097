"""What rows say about the cache that a press left."""

import pandas as pd


def cache_left(rows: pd.DataFrame, dense: float | None) -> float | None:
    """The numbers that are held for each token, of so many without any press."""
    if dense is None or "cache_kept" not in rows or rows.cache_kept.isna().all():
        return dense
    return round(dense * float(rows.cache_kept.mean()), 1)


def dropped_nothing(rows: pd.DataFrame) -> "pd.Series[bool]":
    return (rows.cache_kept >= 1) & (rows.cache_masked == 0)


def press_notes(rows: pd.DataFrame) -> list[str]:
    """Where the cache's size does not tell what the press did."""
    if "cache_kept" not in rows:
        return []
    notes = []
    if (masked := rows.cache_masked.mean()) > 0:
        notes.append(f"The press masks {masked:.0%} of the dense cache, and that is not freed")
    if idle := dropped_nothing(rows).sum():
        notes.append(f"The press dropped nothing in {idle} of {len(rows)} prompts")
    return notes
