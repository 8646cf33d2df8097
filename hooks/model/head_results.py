"""Each head's part of attention's output. No layer computes it, so it is made when asked for."""

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.hooks.model.core import Core
from interp.hooks.model.sites import layer_of, z_site
from interp.kernels.tap import Handler, Stage


def head_results(
    model: Core, layer: int, z: Tensor, output: Tensor | None
) -> Float[Tensor, "... head model"]:
    """They must add up to the attention's ``output`` in the same pass, if that is at hand."""
    model.require_head_results()
    scope = f"blocks.{layer}.attn"
    results = torch.einsum("...hd,hdm->...hm", z, model._required(scope, "W_O").to(z))
    # A model of several streams is run by our own code, which may round the projection's inputs.
    if output is not None and model.cfg.n_streams == 1:
        total, bias = results.detach().float().sum(dim=-2), model.weight(scope, "b_O")
        missing = output.detach().to(total) - total - (0 if bias is None else bias.to(total))
        tolerance = max(1e-2, 4 * torch.finfo(output.dtype).eps)
        if missing.norm() > tolerance * (output.detach().float().norm() + total.norm()):
            raise InterpError(
                f"in this pass, layer {layer}'s heads do not add up to its hook_attn_out, which a "
                "hook or the model changes: take hook_z, and multiply it by model.W_O yourself"
            )
    return results


def result_stages(model: Core, site: str, edit: Handler) -> tuple[Stage, Stage]:
    """Make the results beside their layer, and add what ``edit`` changes to the layer's output.

    The first stage goes before all others, and the second after them.
    """
    layer = layer_of(site)
    seen: list[Tensor] = []

    def keep(z: Tensor) -> Tensor:
        seen.append(z)
        return z

    def add_change(output: Tensor) -> Tensor:
        results = head_results(model, layer, seen.pop(), output)
        return output + (edit(results) - results).sum(dim=2).to(output)

    return {f"blocks.{layer}.hook_attn_out": add_change}, {z_site(layer): keep}
