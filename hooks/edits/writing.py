"""The one way in which saved values are written into a site."""

from collections.abc import Callable

import torch
from jaxtyping import Int
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.model.points import Sites
from interp.hooks.model.sites import layer_of
from interp.kernels.past import tile
from interp.kernels.transfer import to_device

# For each token being computed, how many of its prompt's tokens come after it.
Remaining = Int[Tensor, "#batch pos"]
Edit = Callable[[Tensor, Remaining], Tensor]


def masked_write(
    owner: object,
    model: Sites,
    site: str,
    value: Tensor | None,
    mask: Tensor | None = None,
    last: int | None = None,
    length: int | None = None,
    first_entry: int | None = None,
) -> Edit:
    """Write ``value``, or zeros, in the ``last`` positions where ``mask`` is set.

    Both have the site's last axes, where size 1 stands for all. Their last position lines up with
    the prompt's last.

    Args:
        owner: Named in errors.
        length: The prompt's. It is needed for an axis of keys or of entries, and with it generated
            tokens are left alone.
        first_entry: The entry that both start at, if they hold only some.
    """
    axes = model.axes(site)

    def lined_up(saved: Tensor, x: Tensor, remaining: Remaining) -> Tensor:
        saved = to_device(saved, x.device)[(None,) * (x.ndim - saved.ndim)]
        stop = 0 if length is None else length - int(remaining[0, -1])
        for dim, axis in enumerate(axes):
            held, size = saved.shape[dim], x.shape[dim]
            if axis == "entry" and (held > 1 or first_entry is not None):
                closed = model.geometry[layer_of(site)].entries_after(stop) - (first_entry or 0)
                saved = items_between(saved, dim, closed - size, closed)
            elif axis == "key" and held > 1:
                saved = saved.narrow(dim, stop - size, size)
            elif axis == "batch" and held > 1:
                saved = tile(saved, len(x))
            elif axis == "pos" and held > 1:
                index = to_device((held - 1 - remaining).clamp(0, held - 1), x.device)
                saved = saved.take_along_dim(along(index, x, dim), dim)
        return saved

    def edit(x: Tensor, remaining: Remaining) -> Tensor:
        if length is not None and remaining[0, 0] < 0:
            return x
        if value is not None and length is None:
            _require_fit(owner, value, x, min(int(remaining.max()) + 1, last or torch.inf))
        chosen = lined_up(torch.tensor(True) if mask is None else mask, x, remaining)
        if last is not None:
            chosen = chosen & along(to_device(remaining < last, x.device), x, axes.index("pos"))
        new = x.new_zeros(()) if value is None else lined_up(value, x, remaining).to(x.dtype)
        return torch.where(chosen, new, x)

    return edit


def along(rows: Tensor, like: Tensor, dim: int) -> Tensor:
    """View [batch, n] so that it broadcasts against ``like``, with n on axis ``dim``."""
    shape = [1] * like.ndim
    shape[0], shape[dim] = rows.shape
    return rows.reshape(shape)


def items_between(x: Tensor, dim: int, start: int, stop: int) -> Tensor:
    """A slice, with zeros wherever it reaches beyond ``x``."""
    before, after = max(0, -start), max(0, stop - x.shape[dim])
    if before or after:
        x = torch.nn.functional.pad(x, (0, 0) * (x.ndim - 1 - dim) + (before, after))
    return x.narrow(dim, start + before, stop - start)


def _require_fit(owner: object, saved: Tensor, x: Tensor, edited: float) -> None:
    if saved.ndim != x.ndim or saved.shape[2:] != x.shape[2:] or len(x) % len(saved):
        raise InterpError(f"{owner}: its values are {list(saved.shape)}, the site {list(x.shape)}")
    if 1 < (held := saved.shape[1]) < edited:
        raise InterpError(f"{owner}: it holds {held} positions, but {edited} are edited")
