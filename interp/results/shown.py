"""The examples whose prompts a result carries, and the explorer shows."""

import pandas as pd

from interp.results.base import CLEAN


def shown_examples(rows: pd.DataFrame, first: int) -> list[int]:
    """The ``first`` few, and for each phase at which none of them misses, the next that does."""
    shown, clean = set(range(first)), rows[rows.condition == CLEAN]
    if "correct" in clean:
        for _, missed in clean[clean.correct == 0].groupby("phase").example:
            if shown.isdisjoint(missed):
                shown.add(int(missed.min()))
    return sorted(shown)
