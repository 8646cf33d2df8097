"""Looking at a few positions of a long prompt, without disturbing anyone else's hooks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.passes import Passes, Work, alone
from interp.hooks.engine.pieces import countdown, edit_stage, piece, pieces_of
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.points import Hook, Names
from interp.hooks.model.sites import layer_of
from interp.hooks.model.sizes import require_room
from interp.kernels.past import Past
from interp.kernels.tap import Stage


def observe(
    model: HookedModel, tokens: Tensor, sites: Sequence[str], positions: slice, how: Pass = PLAIN
) -> dict[str, Tensor]:
    """The sites at these positions. One with no position axis gives the entries that they close."""
    return alone(model, observing(model, tokens, sites, positions, how=how))


def observing(
    model: HookedModel,
    tokens: Tensor,
    sites: Sequence[str],
    positions: slice,
    given: int = 0,
    how: Pass = PLAIN,
) -> Passes[dict[str, Tensor]]:
    """The last ``given`` tokens follow the prompt as if they were generated."""
    length, seen = tokens.shape[1], {}
    span, remaining = range(length)[positions], countdown(length, given)
    past = Past(length=length, prompts=(length - given,))

    def save(site: str, x: Tensor) -> Tensor:
        seen[site] = x.detach().clone()
        return x

    saving: Stage = {site: partial(save, site) for site in sites}
    whole = model.runs_whole(how)
    require_room(model, sites, len(tokens), range(length) if whole else span, 0, held=True)
    if not whole:
        pieces = pieces_of(model, tokens[:, : span.start], past, remaining[:, : span.start], 0, how)
        edits = edit_stage(model, remaining[:, positions])
        pieces.append(piece(model, tokens[:, positions], past.fork(), [edits, saving], 0, how))
        yield Work(pieces)
        return seen
    # Someone else's hooks must see the whole sequence, so the slice is taken afterwards.
    stages = [edit_stage(model, remaining), model.hook_stage(), saving]
    model.advance(tokens, past.fork(), stages, keep=1, how=how)
    for site, x in seen.items():
        axes = model.axes(site)
        if "pos" in axes:
            x = x.narrow(axes.index("pos"), span.start, len(span))
        elif "entry" in axes:
            closed = model.geometry[layer_of(site)].entries_after
            x = x[:, closed(span.start) : closed(span.stop)]
        seen[site] = x
    return seen


def last(count: int | None) -> slice:
    """The last ``count`` positions; ``None`` for all."""
    return slice(None if count is None else -count, None)


def final_logits(
    model: HookedModel, tokens: Tensor, hooks: Iterable[tuple[Names, Hook]], how: Pass = PLAIN
) -> Float[Tensor, "batch vocab"]:
    """The final logits, with a graph back to whatever ``hooks`` mark at the final position.

    The hooks see the whole sequence if someone else's are on, so they must index from the end.
    """
    if torch.is_inference_mode_enabled() or any(p.is_inference() for p in model.parameters()):
        raise InterpError(
            "attribution needs gradients: load the model and call it outside "
            "torch.inference_mode(); torch.no_grad() does no harm"
        )
    positions = None if model.runs_whole(how) else last(1)
    with torch.enable_grad(), _frozen(model):
        logits = model.run_with_hooks(tokens, fwd_hooks=hooks, last=1, positions=positions, how=how)
        return logits[:, 0]


@contextmanager
def _frozen(model: HookedModel) -> Iterator[None]:
    """Keep the rest of the prompt out of the graph."""
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in learning:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)
