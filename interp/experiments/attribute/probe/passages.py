"""Keeping text that a probe was fitted on out of its score."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from interp.errors import InterpError
from interp.tasks.prompts import Prompts, Split, Task

# So many tokens in a row are a passage. Unrelated texts share shorter runs.
_PASSAGE = 8
_HASH = np.random.default_rng(0).integers(1 << 63, size=_PASSAGE)
# A short prompt is worth scoring if this share of it is new.
_NEW = 0.1
_FITTED = -1


class Passages:
    """A probe can learn a passage's tokens from where they stand, whatever the entries hold. So a
    passage is scored in its first example only, and not at all if it was fitted on."""

    def __init__(self, task: Task, fitted: range, split: Split, scored: range) -> None:
        found = [pd.Series(_FITTED, x.index) for x in _examples(task.groups(fitted, split))]
        self._first = pd.concat([*found, *_examples(task.groups(scored))]).groupby(level=0).min()
        if not any(map(self._has_new_text, task.groups(scored))):
            way_out = "give more text"
            if task.items:
                way_out = "give several documents, with the items of each next to one another"
            raise InterpError(
                "the prompts that would score the probes share their text with those that fit "
                f"them, so nothing is held out: {way_out}"
            )

    def among(self, prompts: Prompts) -> np.ndarray:
        """[prompt, pos]: the tokens of the passages that are not scored there."""
        known = np.zeros_like(prompts.filler)
        for row, (places, hashes) in enumerate(_passages(prompts)):
            earlier = self._first.reindex(hashes).to_numpy() < prompts.example[row]
            known[row, places[earlier]] = True
        return known

    def _has_new_text(self, prompts: Prompts) -> bool:
        length = prompts.tokens.shape[1]
        text = ~prompts.filler & (np.arange(length) < length - prompts.question[:, None])
        new = (text & ~self.among(prompts)).sum(axis=1)
        return bool((new >= np.minimum(_PASSAGE, _NEW * text.sum(axis=1))).any())


def _examples(groups: Iterable[Prompts]) -> Iterator[pd.Series]:
    """For each group, the first example that has each passage."""
    for prompts in groups:
        each = zip(prompts.example, _passages(prompts), strict=True)
        yield pd.concat([pd.Series(n, hashes) for n, (_, hashes) in each]).groupby(level=0).min()


def _passages(prompts: Prompts) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each prompt, its passages' positions and a hash of each. Filler does not count."""
    for tokens, filler in zip(prompts.tokens, prompts.filler, strict=True):
        places = sliding_window_view(np.flatnonzero(~filler), min(_PASSAGE, (~filler).sum()))
        yield places, tokens[places] @ _HASH[: places.shape[1]]
