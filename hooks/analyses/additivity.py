"""Trying out whether a model's logits are a sum of what its heads and MLPs write."""

from functools import partial

import torch
from torch import Tensor

from interp.hooks.model.core import Core
from interp.hooks.model.sites import MIXING_SITES, input_site
from interp.kernels.past import Past, Piece, tile
from interp.kernels.tap import Stage, Tap

_PARTS = ("attn.hook_z", "hook_mlp_out", "engram.hook_value")
# Attribution holds these at their clean values.
_HELD = ("ln_final.hook_scale", *MIXING_SITES)
# Every part changes its sign, since a norm would hide a change of its size.
_STEPS = torch.tensor([-2.0, 2.0, 6.0])


def is_additive(model: Core) -> bool:
    """It is tried once. A model without its weights is taken at its adapter's word."""
    if model.cfg.additive and model.adds_up is None and model.has_weights:
        model.adds_up = parts_add_up(model)
    return model.cfg.additive and model.adds_up is not False


@torch.no_grad()
def parts_add_up(model: Core) -> bool:
    """Each part grows from its clean value at a rate of its own. The logits must go in a line."""
    tokens = torch.arange(1, 3, device=model.device)[None]
    clean: dict[str, Tensor] = {}
    parts = [site for site in model.site_axes if site.endswith(_PARTS) or site == input_site(0)]
    rates = 1 + torch.rand(len(parts), generator=torch.Generator().manual_seed(0))
    rate_of = dict(zip(parts, rates.tolist(), strict=True))
    sites = [*parts, *(site for site in model.site_axes if site.endswith(_HELD))]

    def grown(site: str, x: Tensor) -> Tensor:
        factors = 1 + rate_of.get(site, 0) * _STEPS.to(x)
        return tile(clean[site], len(x)) * factors.view(-1, *[1] * (x.ndim - 1))

    def logits(tokens: Tensor, handlers: Stage) -> Tensor:
        return model.logits_of([Piece(tokens, Past(remember=False), Tap(handlers), 1)])

    with model.bare():
        logits(tokens, {site: partial(clean.setdefault, site) for site in sites})
        handlers: Stage = {site: partial(grown, site) for site in sites}
        start, middle, end = logits(tile(tokens, len(_STEPS)), handlers)
    tolerance = max(1e-3, 4 * torch.finfo(model.dtype).eps)
    return bool((start + end - 2 * middle).norm() <= tolerance * (end - start).norm())
