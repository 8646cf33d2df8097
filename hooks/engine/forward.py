"""One forward pass over prompts, which may be padded."""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.pieces import pieces_of
from interp.hooks.engine.splitting import may_split
from interp.hooks.model.core import Core
from interp.hooks.model.padding import Padding
from interp.kernels.past import Past


def logits_in(
    model: Core,
    ids: Tensor,
    padding: Padding | None,
    last: int | None,
    positions: slice | None,
    how: Pass,
    given: int = 0,
) -> Float[Tensor, "batch pos vocab"]:
    """The last ``given`` tokens of each row follow its prompt."""
    length = ids.shape[1]
    keep = min(last or length, length)
    lengths = torch.tensor([length]) if padding is None else padding.lengths
    remaining = lengths[:, None] - 1 - given - torch.arange(length)
    span = span_of(positions, length)

    def logits_from(first: int) -> Tensor:
        past, fit = Past(remember=False), _whole_unless_fit(model, ids, span, how)
        pieces = pieces_of(model, ids, past, remaining, length - first, fit, span, padding)
        return model.logits_of(pieces)

    if padding is None:
        return logits_from(length - keep)
    if len({*map(model.position_scheme, lengths.tolist())}) > 1:
        raise InterpError("this model's RoPE depends on the length: run these prompts singly")
    if positions is not None:
        raise InterpError("positions does not go with attention_mask: run such prompts singly")
    # The caller's last columns may be computed anywhere from the shortest prompt's end on.
    places = padding.to_caller(torch.arange(length).expand_as(ids), ("batch", "pos"))[:, -keep:]
    first = int(places.min())
    logits = logits_from(first)
    return logits.take_along_dim((places - first).to(logits.device)[..., None], dim=1)


def _whole_unless_fit(model: Core, ids: Tensor, span: range, how: Pass) -> Pass:
    """Before a pass is split, a user's code is tried on its tokens."""
    length = ids.shape[1]
    is_split = len(span) < length or length > model.segment(len(ids), how)
    if is_split and model.splits_untried and not how.whole:
        return replace(how, whole=not may_split(model, ids, how))
    return how


def span_of(positions: slice | None, length: int) -> range:
    span = range(length)[positions or slice(None)] if isinstance(positions, slice | None) else None
    if not span or span.step != 1:
        raise InterpError(
            f"positions={positions}: give a slice of consecutive tokens among the {length}, "
            "such as slice(-16, None)"
        )
    return span
