"""Drills: windows of text that are altered so that only copying predicts them.

A small model is slow to start copying from plain text, most of which it can learn by heart.
"""

import numpy as np
from numpy.typing import NDArray

from interp.errors import InterpError

# So many of the most frequent tokens are never renamed.
_COMMON = 64
# The fewest and the most tokens in a window's opening list, and in the text that follows it.
_LISTED, _KEPT = (24, 39), (8, 15)
_STRETCH = 4


def rare_tokens(tokens: np.ndarray) -> NDArray[np.int64]:
    kinds, counts = np.unique(tokens, return_counts=True)
    if len(kinds) < (least := _COMMON + _LISTED[1]):
        raise InterpError(f"drills need {least} different tokens, and the text has {len(kinds)}")
    return np.sort(kinds[np.argsort(-counts, kind="stable")[_COMMON:]]).astype(np.int64)


def drill(window: NDArray[np.int64], rare: NDArray[np.int64], rng: np.random.Generator) -> None:
    """In place: a list of rare tokens, a little renamed text, and then stretches of that list."""
    is_rare = np.isin(window, rare)
    window[is_rare] = rng.permutation(rare)[np.searchsorted(rare, window[is_rare])]
    listed, kept = (int(rng.integers(*ends, endpoint=True)) for ends in (_LISTED, _KEPT))
    window[:listed] = rng.choice(rare, listed, replace=False)
    for start in range(listed + kept, len(window) - _STRETCH, _STRETCH):
        source = rng.integers(listed - _STRETCH)
        window[start : start + _STRETCH] = window[source : source + _STRETCH]
