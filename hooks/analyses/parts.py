"""Heads and MLPs alike: where each writes."""

from collections.abc import Iterable

import torch
from torch import Tensor

from interp.common.heads import Head, HeadLayout, Mlp, Part, Reads, depth
from interp.errors import InterpError
from interp.hooks.edits.interventions import require_output
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import mlp_site, z_site


def all_parts(model: HookedModel, layout: HeadLayout) -> list[Part]:
    """In the order of the forward pass."""
    mlps = [Mlp(layer) for layer in range(layout.n_layers) if mlp_site(layer) in model.site_axes]
    return sorted([*layout.all(), *mlps], key=depth)


def site_of(part: Part, reads: Reads = "all") -> str:
    return mlp_site(part.layer) if isinstance(part, Mlp) else z_site(part.layer, reads)


def masks_of(
    model: HookedModel, layout: HeadLayout, parts: Iterable[Part], reads: Reads = "all"
) -> dict[str, Tensor]:
    """For each site of these parts, what they take of its axes after the position's."""
    masks: dict[str, Tensor] = {}
    for part in parts:
        site = site_of(part, reads)
        if isinstance(part, Head):
            masks.setdefault(site, torch.zeros(layout.n_heads, 1, dtype=torch.bool))
            masks[site][layout.query_heads(part)] = True
        else:
            masks[site] = torch.ones(1, dtype=torch.bool)
            if part.layer >= layout.n_layers or model.cfg.attn_only:
                raise InterpError(f"{part}: {model.cfg.name} has no MLP in layer {part.layer}")
        require_output(model, site, str(part))
    return masks
