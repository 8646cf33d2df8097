"""Under a scheme, a smaller budget keeps the best of what a larger one keeps. So in a sweep, all
budgets can share the largest one's geometry, and with it a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.selection import KeepAll, SetBudget, indexer_layers
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.variants import Variant
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import indexer_site


@dataclass(frozen=True)
class _KeepBest(Intervention):
    chunks: int

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        return {indexer_site(layer, "selection"): self._trim for layer in indexer_layers(model)}

    def _trim(self, selection: Tensor, remaining: Remaining) -> Tensor:
        ranks = torch.arange(selection.shape[-1], device=selection.device)
        return selection.where(ranks < self.chunks, -1)


def under_largest_budget(
    model: HookedModel, variants: Mapping[int, Variant], length: int, how: Pass
) -> Mapping[int, Variant]:
    """Variants with the same effects on prompts of this length.

    Any other edit of the choice would see the larger budget, so such a variant stays as it is.
    """
    assert model.scheme is not None
    if _edits_choice(model, model.interventions):
        return variants
    budgets = {
        i: last.blocks if isinstance(last, SetBudget) else model.cfg.n_ctx
        for i, variant in variants.items()
        for last in variant[-1:]
        if isinstance(last, SetBudget | KeepAll)
        and last.where == "all"
        and not _edits_choice(model, variant)
    }
    shared, geometry = dict(variants), model.geometry[indexer_layers(model)[0]]
    largest = max(budgets, key=budgets.__getitem__, default=0)
    for i, chunks in budgets.items():
        if chunks < budgets[largest]:
            own = replace(geometry, topk=chunks, ratio=0)
            model.scheme.require_choice(own, model.cut_in(length, how))
            shared[i] = [*variants[i][:-1], variants[largest][-1], _KeepBest(chunks)]
    return shared


def _edits_choice(model: HookedModel, edits: Variant) -> bool:
    return any(".indexer." in site for edit in edits for site in model.sites(edit.edits(model)))
