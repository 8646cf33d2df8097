"""Trying out whether a user's code gives the same logits in pieces as it gives whole."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.pieces import countdown, pieces_of
from interp.hooks.model.core import Core
from interp.kernels.past import Past

LONGEST = 256
# Of each pass in pieces, so many last tokens follow the others, and the very last comes alone.
TAIL = 7


@torch.no_grad()
def may_split(model: Core, ids: Tensor, how: Pass) -> bool:
    """Whether the start of these prompts has the same logits in pieces as it has whole."""
    ids = ids[:, : min(LONGEST, model.segment(len(ids), how))].clamp(min=0)
    return not intervention_splits(model, ids, how)


def intervention_splits(model: Core, tokens: Tensor, how: Pass = PLAIN) -> str | None:
    """What is wrong: ``""`` if nothing is, ``None`` if it cannot be tried."""
    if model.runs_whole(how):
        return None
    # A scheme may act only on what follows the prompt.
    given = min(TAIL, model.cfg.n_ctx - tokens.shape[1]) if model.scheme else 0
    tokens = torch.cat([tokens, tokens[:, :given]], dim=1)
    run = partial(in_pieces, model, tokens, given=min(given, tokens.shape[1] // 2), how=how)
    try:
        whole = run()
    except (RuntimeError, IndexError, InterpError):  # It is made for a whole batch, or for none.
        return None
    with suppress(RuntimeError, IndexError):
        if difference(run(trial_cuts(tokens.shape[1])), whole) <= rounding(model):
            return ""
    names = " or ".join(type(x).__name__ for x in model.others_code if x is not model)
    is_random = difference(run(), whole) > rounding(model)
    does = (
        "differs from one pass to the next" if is_random else "looks at several positions at once"
    )
    return f"{names or 'an intervention'} {does}: set whole_passes = True in its class"


def in_pieces(
    model: Core, tokens: Tensor, cuts: Iterable[int] = (), given: int = 0, how: Pass = PLAIN
) -> Tensor:
    """The last logits. With no cuts, the tokens go as in any pass."""
    length = tokens.shape[1]
    past, how = Past(length=length), replace(how, shared=None)
    remaining, pieces = countdown(length, given), []
    for start, stop in pairwise(sorted({0, *(max(0, cut) for cut in cuts), length})):
        keep = max(0, stop - max(start, length - TAIL - 1))
        pieces += pieces_of(model, tokens[:, start:stop], past, remaining[:, start:stop], keep, how)
    return model.logits_of(pieces)


def trial_cuts(length: int) -> list[int]:
    """Two in the middle, since no window may close among the last tokens."""
    return [length // 3, 2 * length // 3, length - TAIL, length - 1]


def difference(found: Tensor, expected: Tensor) -> float:
    """As a share of the logits' spread."""
    error = (found - expected).float().norm() / (expected - expected.mean(-1, True)).float().norm()
    return float(error.nan_to_num(1)) if not found.equal(expected) else 0


def rounding(model: Core) -> float:
    return max(2e-4, 8 * torch.finfo(model.dtype).eps)
