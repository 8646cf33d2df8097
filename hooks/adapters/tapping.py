"""The temporary hooks that give a transformers model its sites outside the attention function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from interp.hooks.adapters.projections import gated_projection, own_projection
from interp.hooks.adapters.vetting import attention_of, mixer_of
from interp.hooks.info import ModelInfo
from interp.hooks.model.sites import FINAL_SITES, input_site
from interp.kernels.norm import rescaled
from interp.kernels.past import Past, tile
from interp.kernels.tap import Tap
from interp.models.calling import on_output
from interp.models.recurrent import recurring

Visit = Callable[[str, Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    """A block and its parts.

    Attributes:
        mixer: Its attention, or else its recurrent module.
        cfg: With the sizes of its own heads.
        unrotated: With RoPE, the sites of the queries and keys before it, and their projections.
        gated: The queries' projection, if that also makes a gate for each head's output.
    """

    block: nn.Module
    mixer: nn.Module
    attends: bool
    mlp: nn.Module | None
    cfg: ModelInfo
    unrotated: dict[str, nn.Module]
    gated: nn.Module | None

    @classmethod
    def of(cls, block: nn.Module, cfg: ModelInfo, rotary: bool) -> Self:
        attention, mlp = attention_of(block), _child(block, "mlp", "feed_forward")
        gated = gated_projection(attention, cfg)
        found = {f"hook_{x}": own_projection(attention, x, cfg) for x in "qk"}
        found["hook_q"] = found["hook_q"] or gated
        unrotated = {site: x for site, x in found.items() if x is not None and rotary}
        return cls(block, mixer_of(block), attention is not None, mlp, cfg, unrotated, gated)


def position_embedding(network: PreTrainedModel) -> nn.Module | None:
    return _child(network.base_model, "wpe")


def final_norm(network: PreTrainedModel) -> nn.Module | None:
    names = "norm", "ln_f", "final_layer_norm", "final_layernorm", "embedding_norm"
    return _child(network.base_model, *names)


def _child(module: nn.Module, *names: str) -> nn.Module | None:
    return next((x for name in names if (x := getattr(module, name, None)) is not None), None)


@contextmanager
def tapped(
    network: PreTrainedModel, layers: Sequence[Layer], past: Past, tap: Tap, prompts: int
) -> Iterator[list[Tensor]]:
    """For one pass. The list gets the logits of any output gate, which attention must apply."""
    streams: list[Tensor] = []
    gates: list[Tensor] = []
    with ExitStack() as stack:

        def after(module: nn.Module | None, site: str, visit: Visit = tap) -> None:
            if module is not None and tap.watches(site):
                stack.enter_context(on_output(module, partial(visit, site)))

        def before(module: nn.Module, site: str, visit: Visit = tap) -> None:
            if tap.watches(site):
                hook = module.register_forward_pre_hook(lambda _, x: (visit(site, x[0]), *x[1:]))
                stack.enter_context(hook)

        def by_head(width: int, dim: int, site: str, x: Tensor) -> Tensor:
            heads = x.unflatten(-1, (-1, width))
            return torch.cat([tap(site, heads[..., :dim]), heads[..., dim:]], dim=-1).flatten(-2)

        def opened(dim: int, x: Tensor) -> Tensor:
            """The model's own gate lets all through, so that ``hook_z`` can follow ours."""
            q, gate = x.unflatten(-1, (-1, 2 * dim)).chunk(2, dim=-1)
            gates[:] = [gate]
            return torch.cat([q, torch.full_like(gate, torch.inf)], dim=-1).flatten(-2)

        def keep(site: str, x: Tensor) -> Tensor:
            streams[:] = [x]
            return x

        def with_stream(site: str, output: Tensor) -> Tensor:
            """No module is given that sum alone, so a change of it goes into the output."""
            middle = streams[0] + output
            return output + (tap(site, middle) - middle)

        after(network.get_input_embeddings(), "hook_embed")
        positions = position_embedding(network)
        after(positions, "hook_pos_embed", lambda site, x: tap(site, x.expand(prompts, -1, -1)))
        may_grow = False
        for number, layer in enumerate(layers):
            scope, block, dim = f"blocks.{number}", layer.block, layer.cfg.d_head
            if not layer.attends:
                stack.enter_context(recurring(layer.mixer, past, tap.at(scope)))
            if layer.gated is not None:
                stack.enter_context(on_output(layer.gated, partial(opened, dim)))
            if not tap.handlers:
                continue
            before(block, input_site(number))
            if may_grow := may_grow or tap.watches(input_site(number)):
                stack.enter_context(block.register_forward_pre_hook(_for_every_row))
            before(block, f"{scope}.hook_resid_mid", keep)
            for name, projection in layer.unrotated.items():
                width = 2 * dim if projection is layer.gated else dim
                after(projection, f"{scope}.attn.{name}", partial(by_head, width, dim))
            after(layer.mixer, f"{scope}.hook_attn_out")
            after(layer.mixer, f"{scope}.hook_resid_mid", with_stream)
            after(layer.mlp, f"{scope}.hook_mlp_out")
            after(block, f"{scope}.hook_resid_post")
        if (norm := final_norm(network)) is not None and tap.watches(FINAL_SITES[0]):
            at = tap.at("ln_final")
            stack.enter_context(
                norm.register_forward_hook(lambda m, x, y: rescaled(m, x[0], y, at))
            )
        yield gates


def _for_every_row(block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gemma 4's blocks also take an input for each token, which a sweep's new rows need too."""
    stream = inputs[0]
    per_token = (isinstance(x, Tensor) and x.ndim == 3 for x in inputs)
    return tuple(
        tile(x, len(stream)) if own else x for x, own in zip(inputs, per_token, strict=True)
    )
