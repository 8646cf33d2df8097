"""Edits that aim at chosen entries of each prompt: to select them or to read them."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Bool
from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.writing import Edit, Remaining, items_between
from interp.hooks.model.hooked import HookedModel

# A score this far ahead takes the whole softmax.
_LEAD = 30


@dataclass(frozen=True)
class Aim:
    """For each prompt and KV head, some of the entries from number ``first`` on."""

    first: int
    chosen: Bool[Tensor, "batch entry #kv_head"]


@dataclass(frozen=True, eq=False)
class FavourEntries(Intervention):
    """At the final position, score these entries above all others, where they can be seen at all.

    The site is a layer's ``hook_entry_scores``, or its indexer's ``hook_index_scores``.
    """

    site: str
    aim: Aim = field(repr=False)

    @property
    def reach(self) -> int:
        return 1

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        def edit(x: Tensor, remaining: Remaining) -> Tensor:
            scores = x if x.ndim == 4 else x[:, None]
            if scores.shape[-1] == 0:
                return x
            first = self.aim.first
            chosen = items_between(self.aim.chosen, 1, -first, scores.shape[-1] - first).mT
            chosen = chosen.repeat_interleave(scores.shape[1] // chosen.shape[1], dim=1)
            chosen = (chosen[:, :, None] & (remaining < 1)[:, None, :, None]).to(x.device)
            top = scores.amax(dim=-1, keepdim=True).abs() + _LEAD
            return torch.where(chosen & scores.isfinite(), top, scores).view_as(x)

        return {self.site: edit}
