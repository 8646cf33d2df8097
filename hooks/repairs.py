"""Edits that aim at chosen entries of each prompt: to write them, select them or read them."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from interp.hooks.interventions import Edit, Intervention, Remaining
from interp.hooks.model import HookedModel
from interp.hooks.sites import layer_of

# A score this far ahead takes the whole softmax.
_LEAD = 30


@dataclass(frozen=True)
class Aim:
    """For each prompt and KV head, some of the entries from number ``first`` on."""

    first: int
    chosen: Bool[Tensor, "batch entry #kv_head"]

    def among(self, x: Tensor, entries: range) -> Tensor:
        """``x``, which is laid out like ``chosen``, cut or filled with zeros to these entries."""
        index = torch.arange(entries.start, entries.stop) - self.first
        held = (index >= 0) & (index < x.shape[1])
        padded = torch.cat([x, x.new_zeros(len(x), 1, *x.shape[2:])], dim=1)
        return padded[:, index.where(held, -1)]


@dataclass(frozen=True, eq=False)
class WriteEntries(Intervention):
    """Give the entries that a compressor pools another content, in prompts of this length."""

    site: str
    aim: Aim = field(repr=False)
    pooled: Float[Tensor, "batch entry kv_head dim"] = field(repr=False)
    length: int

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        geometry, aim = model.geometry[layer_of(self.site)], self.aim

        def edit(x: Tensor, remaining: Remaining) -> Tensor:
            closed = geometry.entries_after(self.length - int(remaining[0, -1]))
            entries = range(closed - x.shape[1], closed)
            chosen = aim.among(aim.chosen, entries)[..., None].to(x.device)
            return torch.where(chosen, aim.among(self.pooled, entries).to(x), x)

        return {self.site: edit}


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
            chosen = self.aim.among(self.aim.chosen, range(scores.shape[-1])).transpose(1, 2)
            chosen = chosen.repeat_interleave(scores.shape[1] // chosen.shape[1], dim=1)
            chosen = (chosen[:, :, None] & (remaining < 1)[:, None, :, None]).to(x.device)
            top = scores.amax(dim=-1, keepdim=True).abs() + _LEAD
            return torch.where(chosen & scores.isfinite(), top, scores).view_as(x)

        return {self.site: edit}
