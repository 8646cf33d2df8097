"""Continuing prompts, a token at a time."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.forward import logits_in
from interp.hooks.engine.passes import Passes, Work
from interp.hooks.engine.pieces import pieces_of
from interp.hooks.model.core import Core
from interp.hooks.model.padding import PAD
from interp.kernels.past import Past

# From logits [batch, vocab] to tokens [batch].
Choose = Callable[[Tensor], Tensor]


def chooser(do_sample: bool, **settings: Any) -> Choose:
    given = {name: value for name, value in settings.items() if value is not None}
    if not do_sample and given not in ({}, {"temperature": 0}):
        raise InterpError(f"{next(iter(given))} goes with do_sample=True; the default is greedy")
    if not do_sample:
        return partial(torch.argmax, dim=-1)
    if (
        given.get("temperature", 1) < 0
        or given.get("top_k", 1) < 1
        or not 0 < given.get("top_p", 1) <= 1
    ):
        raise InterpError("give a temperature from 0, a top_k from 1, and a top_p in (0, 1]")
    from transformer_lens.utilities import sample_logits

    return partial(sample_logits, **given)


def continuing(
    model: Core,
    ids: Int[Tensor, "batch pos"],
    count: int,
    choose: Choose,
    stop: Collection[int],
    how: Pass = PLAIN,
    draft: int = 0,
    until: Callable[[Tensor], bool] = lambda chosen: False,
) -> Passes[Int[Tensor, "batch pos"]]:
    """The prompts and ``count`` more tokens, or fewer once ``until`` accepts those so far.

    The last ``draft`` of ``ids`` are fed in as the first of those. The model's own choices take
    their place, so a row holds only up to where it leaves its draft.
    """
    if count < 1:
        raise InterpError(f"max_new_tokens={count}: give at least 1")
    padded = model._prepare(ids, None)[1] is not None
    if padded:
        ids = ids.take_along_dim((ids != PAD).byte().argsort(dim=1, stable=True), dim=1)
    final, past, chosen = ids.shape[1] - 1 - draft, Past(), ids[:, :0]
    if padded and any(each.reach for each in model.interventions):
        raise InterpError(
            "under an edit of the last positions, generate from prompts of one length"
        )
    for given in range(draft, count):
        keep = given + 1 - chosen.shape[1]
        if padded or (model.splits_untried and not model.runs_whole(how)):
            logits = logits_in(model, *model._prepare(ids, None), keep, None, how, given)
        else:
            if model.runs_whole(how):
                past = Past(remember=False)
            elif model.position_scheme(past.position) != model.position_scheme(ids.shape[1]):
                past = Past()
            remaining = final - torch.arange(past.position, ids.shape[1])[None]
            pieces = pieces_of(model, ids[:, past.position :], past, remaining, keep, how)
            logits = torch.cat((yield Work(pieces)), dim=1)
        picked = choose(logits.flatten(0, 1)).cpu().view(len(ids), keep)
        chosen, ids = torch.cat([chosen, picked], dim=1), torch.cat([ids, picked[:, -1:]], dim=1)
        if until(chosen) or (stop and all(set(row) & set(stop) for row in chosen.tolist())):
            break
    return torch.cat([ids[:, : final + 1], chosen], dim=1)
