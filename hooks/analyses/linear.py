"""A logit as a sum of parts.

With attention weights, values, stream mixing and the final norm's scale held fixed, the logit is
linear in each attention weight, each MLP's output, Engram's value and the embedding. Each one's
share is then itself times its gradient, so one backward pass gives all of them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.analyses.additivity import is_additive
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.observe import final_logits
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import MIXING_SITES, input_site

if TYPE_CHECKING:
    from transformer_lens.hook_points import HookPoint

_SOURCES = ("hook_pattern", "hook_entry_pattern", "hook_mlp_out", "engram.hook_value")
_FIXED = ("hook_v", "hook_entry_v", "hook_scale", *MIXING_SITES)
_SEEN = ("hook_sink_pattern", "hook_selection")


class Linearised(NamedTuple):
    """The sites end at the final position.

    Attributes:
        values: Of the patterns, the MLPs' outputs and the first layer's input; also of the sinks'
            weights, the selections and what the heads read from entries.
        gradients: Of the logit, at all of those but sinks and selections.
    """

    logits: Tensor
    logit: Tensor
    values: dict[str, Tensor]
    gradients: dict[str, Tensor]

    @property
    def shares(self) -> dict[str, Tensor]:
        return {site: self.values[site] * gradient for site, gradient in self.gradients.items()}


def require_additive(model: HookedModel) -> None:
    if not is_additive(model):
        cause = "has recurrent layers" if model.heads.recurrent else "rescales outputs or logits"
        raise InterpError(
            f"{model.cfg.name} {cause}, so its heads and MLPs do not add up to its logits: use "
            "method patch or gradient"
        )


@torch.enable_grad()
def linearised(
    model: HookedModel, tokens: Tensor, target: Callable[[Tensor], Tensor], how: Pass = PLAIN
) -> Linearised:
    """``target`` takes the final logits [batch, vocab] to the one that is split."""
    seen: dict[str, Tensor] = {}

    def visit(x: Tensor, hook: "HookPoint") -> Tensor:
        site = str(hook.name)
        if site.endswith(_FIXED):
            return x.detach()
        is_source = site.endswith(_SOURCES) or site == input_site(0)
        return seen.setdefault(site, x.detach().requires_grad_() if is_source else x)

    leaves = (*_SOURCES, *_FIXED, *_SEEN, "hook_entry_z")
    sites = [site for site in model.site_axes if site.endswith(leaves) or site == input_site(0)]
    logits = final_logits(model, tokens, [(sites, visit)], how).cpu()
    logit, sources = target(logits), [site for site in seen if not site.endswith(_SEEN)]
    gradients = torch.autograd.grad(logit.sum(), [seen[x] for x in sources], materialize_grads=True)
    values = {site: x.detach().cpu() for site, x in seen.items()}
    values |= {site: values[site].float() for site in sources}
    return Linearised(
        logits.detach(),
        logit.detach(),
        values,
        {x: g.float().cpu() for x, g in zip(sources, gradients, strict=True)},
    )
