"""Under a scheme, a prompt's pass up to the cut depends on neither the grid nor the budget."""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import replace

from torch import Tensor

from interp.hooks.edits.grid import MoveGrid
from interp.hooks.edits.writing import Remaining
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.pieces import prefill
from interp.hooks.model.core import Core
from interp.kernels.past import Past

# A batch, and its donors.
_KEPT = 2


class DensePasses:
    """The KV caches of the latest batches, under the interventions that are in force now."""

    def __init__(self, model: Core) -> None:
        self._model, self._under = model, model.interventions
        self._kept: deque[tuple[Hashable, Tensor, Past]] = deque(maxlen=_KEPT)

    def skip(self, tokens: Tensor, past: Past, remaining: Remaining, most: int, how: Pass) -> int:
        """Take a new ``past`` through up to ``most`` tokens, and say how many."""
        model = self._model
        is_same = _but_for_grid(model.interventions) == _but_for_grid(self._under)
        if past.position or len(past.prompts) > 1 or not (model.scheme and is_same):
            return 0
        cut = model.cut_in(past.prompts[0], how)
        if (stop := min(most, cut - 1)) < 1:
            return 0
        key = past.prompts, cut, model.position_scheme(past.length)
        for known, start, dense in self._kept:
            held = start[: len(tokens)].equal(tokens[:, : dense.position])
            if held and known == key and dense.position <= stop:
                break
        else:
            if len(self._kept) == _KEPT:
                self._kept.popleft()
            start, dense = tokens[:, :stop].clone(), replace(past, tracks={}, remember=True)
            prefill(model, start, dense, remaining[:, :stop], replace(how, dense=None))
            self._kept.append((key, start, dense))
        for name, track in dense.tracks.items():  # These may be only a batch's first prompts.
            past.tracks[name] = replace(track, pieces=(track.whole()[: len(tokens)],))
        past.position = dense.position
        return dense.position


def _but_for_grid(interventions: Iterable[object]) -> list[int]:
    """By identity, since a user's class may hold tensors."""
    return [id(each) for each in interventions if not isinstance(each, MoveGrid)]
