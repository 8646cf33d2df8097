"""Cutting a pass into pieces, each with the handlers of the interventions and hooks in force."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.press import no_sites
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.engine.arguments import Pass
from interp.hooks.model.core import Core
from interp.hooks.model.head_results import result_stages
from interp.hooks.model.padding import Padding
from interp.hooks.model.points import require_like
from interp.hooks.model.sites import RESULT
from interp.hooks.model.sizes import require_room
from interp.kernels.attention import ATTENTION_SITES
from interp.kernels.past import Past, Piece
from interp.kernels.tap import Handler, Stage, Tap


def countdown(length: int, given: int = 0) -> Remaining:
    """For so many tokens, of which the last ``given`` follow the prompt."""
    return torch.arange(length).flip(0)[None] - given


def pieces_of(
    model: Core,
    tokens: Tensor,
    past: Past,
    remaining: Remaining,
    keep: int,
    how: Pass,
    span: range | None = None,
    padding: Padding | None = None,
) -> list[Piece]:
    """The pieces of a pass that are left to compute, once any shared pass is used.

    The tokens in ``span`` (by default all) go past the hooks in one piece. Whatever no hook sees
    goes in segments, so that no layer's intermediates grow with the length.
    """
    if not (length := tokens.shape[1]):
        return []
    ahead = max(length, int(remaining[:, 0].max()) + 1)
    past.length = max(past.length, past.position + ahead)
    past.prompts = tuple((past.position + remaining[:, 0] + 1).tolist())
    if model.never_splits(how) and span not in (None, range(length)):
        raise InterpError("positions would split a pass, and here each must be whole")
    span = (span or range(length)) if model.runs_whole(how) else range(0)
    first, start = [], past.position
    if how.shared is not None:
        unseen = min(length - keep, span.start if span else length)
        first = how.shared.skip(tokens[:, :unseen], past, remaining, how)
    done, hooks = past.position - start, model.hook_stage(padding)
    require_room(model, hooks, len(tokens), span, keep, held=False)
    tokens, remaining = tokens[:, done:], remaining[:, done:]
    span = span and range(span.start - done, span.stop - done)
    return first + segments(model, tokens, past, remaining, keep, how, span, hooks)


def segments(
    model: Core,
    tokens: Tensor,
    past: Past,
    remaining: Remaining,
    keep: int,
    how: Pass,
    span: range = range(0),
    hooks: Stage | None = None,
) -> list[Piece]:
    """The pieces of these very tokens. Those in ``span`` are one, which goes past the ``hooks``."""
    length = tokens.shape[1]
    cuts = {at for at in range(0, length, model.segment(len(tokens), how)) if at not in span}
    bounds = list(pairwise(sorted(cuts | {span.start, span.stop, length})))
    past.remember |= len(bounds) > 1
    pieces = []
    for start, stop in bounds:
        own = remaining[:, start:stop]
        stages = [edit_stage(model, own), hooks if hooks and start in span else {}]
        kept = max(0, stop - max(start, length - keep))
        new = piece(model, tokens[:, start:stop], past, stages, kept, how)
        if new.tap.twins and not any(map(_is_in_attention, stages[1])):
            edited = queries_edited(model, model.interventions, own)
            new = replace(new, tap=replace(new.tap, last_queries=edited))
        pieces.append(new)
    return pieces


def prefill(model: Core, tokens: Tensor, past: Past, remaining: Remaining, how: Pass) -> None:
    """Take ``past`` through these tokens."""
    list(model.compute_pieces(pieces_of(model, tokens, past, remaining, 0, how)))


def piece(
    model: Core, tokens: Tensor, past: Past, stages: Iterable[Stage], keep: int, how: Pass
) -> Piece:
    """The next piece after ``past``. At each site, the stages' handlers apply in order."""
    start, end = past.position, past.position + tokens.shape[1]
    if end > model.cfg.n_ctx:
        raise InterpError(f"{end} tokens are more than this model's {model.cfg.n_ctx}")
    past.position, handlers = end, _chain(stages)
    for site in [site for site in handlers if site.endswith(RESULT)]:
        first, last = result_stages(model, site, handlers.pop(site))
        handlers = _chain([first, handlers, last])
    tap = Tap(handlers, block_elements=how.block_elements, twins=model.twins())
    cuts = tuple(model.cut_in(length, how) for length in past.prompts) if model.scheme else ()
    own = replace(past, position=start, cuts=cuts)
    new = Piece(tokens.to(model.device), own, tap, keep, model.progress and how.progress)
    if model.press is None:
        return new
    if handlers:
        raise no_sites(f"a hook on {next(iter(handlers))}")
    from interp.hooks.adapters.pressing import pressed_logits  # Only now, as it imports kvpress.

    return replace(new, compute=partial(pressed_logits, model, how))


def edit_stage(model: Core, remaining: Remaining) -> Stage:
    """The interventions in force as handlers, for tokens that are ``remaining`` from the end."""

    def bind(site: str, edit: Edit) -> Handler:
        def handler(x: Tensor) -> Tensor:
            own = remaining
            if model.cfg.kernels == "fused" and _is_in_attention(site):  # Only the last queries.
                own = remaining[:, -x.shape[model.axes(site).index("pos")] :]
            return require_like(f"an edit of {site}", edit(x, own), x)

        return handler

    return _chain(
        {site: bind(site, edit) for site, edit in intervention.edits(model).items()}
        for intervention in model.interventions
    )


def queries_edited(model: Core, interventions: Iterable[Intervention], remaining: Remaining) -> int:
    """How many of these tokens, from the last back, the interventions edit inside attention."""
    inside = (each for each in interventions if any(map(_is_in_attention, each.edits(model))))
    reaches = [each.reach or torch.inf for each in inside]
    return int((remaining < max(reaches)).any(dim=0).sum()) if reaches else 0


def _is_in_attention(site: str) -> bool:
    """Whether the fused kernel never makes it."""
    return site.endswith(ATTENTION_SITES)


def _chain(stages: Iterable[Stage]) -> Stage:
    def both(first: Handler, second: Handler) -> Handler:
        return lambda tensor: second(first(tensor))

    merged: Stage = {}
    for stage in stages:
        for site, handler in stage.items():
            merged[site] = both(merged[site], handler) if site in merged else handler
    return merged
