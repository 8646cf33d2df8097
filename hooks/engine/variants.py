"""Variants of the same prompts in one batch, one below the other. A variant is a list of edits."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.schemes import Scheme
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import input_site, layer_of
from interp.kernels.past import with_new_variants
from interp.kernels.tap import Stage

Variant = Sequence[Intervention]
Item = TypeVar("Item")

# Numbers that one batch of variants may hold in its widest tensor.
ELEMENTS = 1 << 25


def in_groups(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    size = max(1, most)
    return [items[at : at + size] for at in range(0, len(items), size)]


def first_layer(model: HookedModel, variant: Variant) -> int:
    if any(isinstance(edit, Scheme) for edit in variant):
        return 0
    sites = [site for edit in variant for site in edit.edits(model)]
    layers = [layer_of(site) if site.startswith("blocks.") else 0 for site in sites]
    layers += [layer for edit in variant for layer in edit.layer_geometries(model)]
    return min(layers, default=model.cfg.n_layers - 1)


def stacked(
    model: HookedModel,
    group: Sequence[Variant],
    prompts: int,
    remaining: Remaining,
    with_clean: bool = True,
) -> tuple[Stage, Stage]:
    """The stage that adds each variant's rows to a pass, and the stage that edits them.

    ``with_clean``, the first rows stay clean, and each variant starts as a copy of them at its
    first layer. The group must then be in order of layer. Otherwise all start at the lowest.
    """
    layers = [first_layer(model, variant) for variant in group]
    if not with_clean:
        layers = [min(layers)] * (len(group) - 1)
    joins: Stage = {
        input_site(layer): partial(_add_copies, prompts, layers.count(layer))
        for layer in set(layers)
    }
    edits: dict[str, list[tuple[slice, Edit]]] = {}
    for number, variant in enumerate(group, start=int(with_clean)):
        rows = slice(number * prompts, (number + 1) * prompts)
        for intervention in variant:
            for site, edit in intervention.edits(model).items():
                edits.setdefault(site, []).append((rows, edit))
    return joins, {site: partial(_edit_rows, own, remaining) for site, own in edits.items()}


def _add_copies(prompts: int, copies: int, resid: Tensor) -> Tensor:
    return with_new_variants(resid, len(resid) + copies * prompts, prompts)


def _edit_rows(edits: Sequence[tuple[slice, Edit]], remaining: Remaining, x: Tensor) -> Tensor:
    edited = x.clone()
    for rows, edit in edits:
        edited[rows] = edit(edited[rows].clone(), remaining)
    return edited
