"""Passes that need not be run again.

Prompts that ask several questions of one haystack start with the same tokens, their *stem*. It is
run once, as one row, and every question reads that past. Under a scheme, a prompt's pass up to the
cut also depends on neither the grid nor the budget. A press shares only that pass, and whole.
"""

from collections import ChainMap, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.grid import MoveGrid
from interp.hooks.edits.writing import Remaining
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.pieces import segments
from interp.hooks.model.core import Core
from interp.kernels.past import Past, Piece

# A batch, and its donors.
_DENSE_KEPT = 2


class _Kept(NamedTuple):
    """``key`` is all that decided ``past``, beside its tokens and the interventions."""

    key: Hashable
    tokens: Tensor
    past: Past
    under: Sequence[Intervention] = ()

    def starts(self, key: Hashable, tokens: Tensor) -> bool:
        """These may be only the first prompts of its batch."""
        start = tokens[:, : self.past.position]
        return self.key == key and self.tokens[: len(tokens)].equal(start)


class SharedPasts:
    """The KV caches of the latest ``stems``, and under a scheme those of the latest batches.

    The interventions that are in force when it is made must suit any batch, as a run's do.
    """

    def __init__(self, model: Core, stems: int = 1) -> None:
        self._model, self._under = model, model.interventions
        self._stems: deque[_Kept] = deque(maxlen=stems)
        self._dense: deque[_Kept] = deque(maxlen=_DENSE_KEPT)

    def clear(self) -> None:
        """After a failure, a stem's pieces may not have been computed."""
        self._stems.clear()
        self._dense.clear()

    def skip(self, tokens: Tensor, past: Past, remaining: Remaining, how: Pass) -> list[Piece]:
        """Take a new ``past`` through as many of these tokens as are shared. The pieces must be
        computed before any that goes on from there."""
        model = self._model
        if past.position or len(past.prompts) > 1:
            return []
        if model.scheme and _same(_but_for_grid(model.interventions), _but_for_grid(self._under)):
            self._skip_to_cut(tokens, past, remaining, how)
            return []
        return self._skip_stem(tokens, past, remaining, how)

    def _skip_stem(
        self, tokens: Tensor, past: Past, remaining: Remaining, how: Pass
    ) -> list[Piece]:
        model, (prompt,) = self._model, past.prompts
        stop, under = how.stem, []
        if not stop or model.press:
            return []
        if model.scheme is not None:
            stop = min(stop, model.cut_in(prompt, how) - model.scheme.lookback)
        for each in _but_for_grid(model.interventions):
            sites = model.sites(each.edits(model))
            by_position = all("pos" in model.axes(site) for site in sites)
            if each.reach and by_position and not each.layer_geometries(model):
                stop = min(stop, prompt - each.reach)
            elif each.is_uniform or any(each is other for other in self._under):
                under.append(each)
            else:
                return []
        stem = tokens[:, : max(0, stop)]
        if not stem.numel() or not (stem == stem[0]).all():
            return []
        # Any other edit may go by the distance to the prompt's end.
        ours = (x.is_uniform and type(x).__module__.startswith("interp.") for x in under)
        length = 0 if all(ours) else prompt
        key, pieces = (length, model.position_scheme(past.length)), []
        alike = (x for x in self._stems if _same(x.under, under) and x.starts(key, stem[:1]))
        if not (kept := next(alike, None)):
            own = replace(past, tracks={}, remember=True)
            with model.only(under):
                pieces = segments(model, stem[:1], own, remaining[:, : stem.shape[1]], 0, how)
            self._stems.append(kept := _Kept(key, stem[:1].clone(), own, under))
        # The stem's tracks may be filled only later, layer by layer.
        past.tracks, past.position = ChainMap({}, kept.past.tracks), kept.past.position
        return pieces

    def _skip_to_cut(self, tokens: Tensor, past: Past, remaining: Remaining, how: Pass) -> None:
        model = self._model
        cut = model.cut_in(past.prompts[0], how)
        tokens = tokens[:, : cut if model.press else max(0, cut - 1)]
        if not tokens.numel() or (model.press and tokens.shape[1] < cut):
            return
        key = not model.press and past.prompts, cut, model.position_scheme(past.length)
        if not (kept := next((x for x in self._dense if x.starts(key, tokens)), None)):
            if len(self._dense) == _DENSE_KEPT:
                self._dense.popleft()
            own, remaining = (
                replace(past, tracks={}, remember=True),
                remaining[:, : tokens.shape[1]],
            )
            pieces, done = self._skip_stem(tokens, own, remaining, how), own.position
            pieces += segments(model, tokens[:, done:], own, remaining[:, done:], 0, how)
            list(model.compute_pieces(pieces))
            self._dense.append(kept := _Kept(key, tokens.clone(), own))
        for name, track in kept.past.tracks.items():
            past.tracks[name] = replace(track, pieces=tuple(x[: len(tokens)] for x in track.pieces))
        past.position = kept.past.position


def _but_for_grid(interventions: Iterable[Intervention]) -> list[Intervention]:
    return [each for each in interventions if not isinstance(each, MoveGrid)]


def _same(ours: Sequence[object], theirs: Sequence[object]) -> bool:
    """By identity, since a user's class may hold tensors."""
    return [*map(id, ours)] == [*map(id, theirs)]
