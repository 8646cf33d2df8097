"""Writing part of any site from a tensor that covers the whole prompt."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from interp.hooks.interventions import Edit, Intervention, Remaining
from interp.hooks.model import HookedModel
from interp.hooks.sites import layer_of


@dataclass(frozen=True, eq=False)
class Transplant(Intervention):
    """Take ``value`` wherever ``mask`` is set. Both cover all ``length`` tokens, or broadcast."""

    site: str
    value: Tensor = field(repr=False)
    mask: Tensor = field(repr=False)
    length: int
    last: int | None = None

    @property
    def reach(self) -> int | None:
        return self.last

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        axes = model.axes(self.site)

        def edit(x: Tensor, remaining: Remaining) -> Tensor:
            start = self.length - 1 - int(remaining[0, 0])
            if start >= self.length:  # Generated tokens are left alone.
                return x
            stop = start + remaining.shape[1]

            def at_hand(whole: Tensor) -> Tensor:
                for dim, (axis, size) in enumerate(zip(axes, x.shape, strict=True)):
                    if whole.shape[dim] > 1 and axis in ("pos", "key"):
                        whole = whole.narrow(dim, stop - size, size)
                    elif whole.shape[dim] > 1 and axis == "entry":
                        closed = model.geometry[layer_of(self.site)].entries_after(stop)
                        whole = whole.narrow(dim, closed - size, size)
                return whole.to(x.device)

            return torch.where(at_hand(self.mask), at_hand(self.value).to(x.dtype), x)

        return {self.site: edit}
