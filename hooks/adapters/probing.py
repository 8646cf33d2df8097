"""Trying out, on a few tokens, how a transformers model is wired."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from interp.hooks.adapters.vetting import attention_of
from interp.hooks.model.sites import input_site, mlp_site, output_site, z_site
from interp.kernels.tap import Handler, Tap
from interp.models.calling import output_projection, replaced


@dataclass(frozen=True)
class Wiring:
    """Nothing is assumed of a model that cannot be run.

    Attributes:
        skips: A block hands on its hidden states and nothing else, so it can be skipped.
        projects: An attention layer's output is a linear map of its heads' outputs.
        adds: That output enters the residual stream as it is.
        sums: The residual stream is the plain sum of the embeddings and the sublayers' outputs.
        sequential: It is, and an MLP reads its own layer's attention.
        grows: Rows can join the batch between two blocks, as a sweep's variants do.
    """

    skips: bool = False
    projects: bool = False
    adds: bool = False
    sums: bool = False
    sequential: bool = False
    grows: bool = False


@torch.no_grad()
def probe(run: Callable[[Tap], Tensor], sites: Iterable[str], blocks: Sequence[Any]) -> Wiring:
    """``run`` gives the logits of the same few tokens under a tap."""
    seen: dict[str, Tensor] = {}

    def close(ours: Tensor, site: str) -> bool:
        theirs = seen[site].float()
        tolerance = max(1e-3, 4 * torch.finfo(seen[site].dtype).eps)
        return bool((ours.to(theirs) - theirs).norm() <= tolerance * theirs.norm())

    def total(*sites: str) -> Tensor:
        return torch.stack([seen[site].float().cpu() for site in sites if site in seen]).sum(dim=0)

    watched = [site for site in sites if "attn." not in site or site[-2:] == "_z"]
    logits = run(Tap({site: partial(seen.setdefault, site) for site in watched}))
    layers, last = range(len(blocks)), len(blocks) - 1
    outputs = [f"blocks.{layer}.hook_attn_out" for layer in layers]
    projects = adds = skips = sums = sequential = grows = False
    with suppress(Exception):
        projects = all(
            close(output_projection(module).forward(seen[z_site(i)].flatten(2)), outputs[i])
            for i, module in enumerate(map(attention_of, blocks))
            if module
        )
    with suppress(Exception):
        traded = _traded(run, seen, layers)
        adds = all(close(x, site) for site, x in traded.items())
    with suppress(Exception):
        sums = close(total("hook_embed", "hook_pos_embed"), input_site(0)) and all(
            close(total(input_site(i), outputs[i], mlp_site(i)), output_site(i)) for i in layers
        )
    with suppress(Exception), skipped(blocks[:last]):
        restore: dict[str, Handler] = {input_site(last): lambda x: seen[input_site(last)]}
        skips = run(Tap(restore)).equal(logits)
    with suppress(Exception):
        grown = run(Tap({input_site(last): lambda x: torch.cat([x, x])}))
        grows = grown.shape == (2 * len(logits), *logits.shape[1:])
    if sums and mlp_site(last) in seen:
        moved: dict[str, Tensor] = {}
        mlp = mlp_site(last)
        run(Tap({outputs[last]: lambda x: x + x.flip(-1) + 1, mlp: partial(moved.setdefault, mlp)}))
        sequential = not moved[mlp].equal(seen[mlp])
    return Wiring(skips, projects, adds, sums, sequential, grows)


def _traded(
    run: Callable[[Tap], Tensor], clean: dict[str, Tensor], layers: range
) -> dict[str, Tensor]:
    """Each block's output, when its input gains what its attention's output loses.

    The amount is of the stream's size, since a small output's factor would drown in rounding.
    """
    outputs: dict[str, Tensor] = {}
    handlers: dict[str, Handler] = {}

    def giving(value: Tensor) -> Handler:
        return lambda x: value.to(x, copy=True)

    for layer in layers:
        amount = clean[output_site(layer)].flip(-1)
        signs = {input_site(layer): 1, f"blocks.{layer}.hook_attn_out": -1, mlp_site(layer): 0}
        for site in signs.keys() & clean.keys():
            handlers[site] = giving(clean[site] + signs[site] * amount.to(clean[site]))
        handlers[output_site(layer)] = partial(outputs.setdefault, output_site(layer))
    run(Tap(handlers))
    return outputs


@contextmanager
def skipped(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """For a while, these blocks give back what they are given."""
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(replaced(vars(block), "forward", _unchanged))
        yield


def _unchanged(hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden_states
