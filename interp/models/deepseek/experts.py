"""The mixture of experts, in the order and precision of DeepSeek's reference.

Routing, the SwiGLU and the sum are in FP32, and a route's weight goes before the last product.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import linear, silu
from transformers.activations import SiLUActivation

from interp.kernels.experts import add_rows, swiglu
from interp.kernels.gemm import precise_linear
from interp.kernels.indexer import best
from interp.kernels.tap import NO_TAP, Tap
from interp.models.calling import call_as, is_hooked
from interp.models.deepseek.host import copied_ahead
from interp.models.deepseek.layout import EXPERT_MATRICES
from interp.models.deepseek.linear import project, rounded, stored_product
from interp.models.deepseek.matrices import Matrices

# An expert's gate, up and down projections.
Expert = Sequence[Callable[[Tensor], Tensor]]

# Tokens that go through one expert at a time.
_TOKENS = 4096


def mixture(
    mlp: Any,
    h: Float[Tensor, "batch pos model"],
    tokens: Int[Tensor, "batch pos"],
    block: int,
    tap: Tap,
) -> Float[Tensor, "batch pos model"]:
    """``mlp(h)``. With a ``block``, the experts' inputs are rounded to FP8."""

    def forward(h: Tensor, input_ids: Tensor) -> Tensor:
        routing = (h, input_ids) if mlp.is_hash else (h,)
        _, weights, chosen = call_as(mlp.gate, partial(_route, mlp.gate, tap), *routing)
        routed = partial(_routed, mlp.experts, block, tap)
        total = call_as(mlp.experts, routed, h.flatten(0, 1), chosen, weights).view_as(h)
        shared = call_as(mlp.shared_experts, partial(_shared, mlp.shared_experts, block, tap), h)
        return (total + shared).to(h.dtype)

    return call_as(mlp, forward, h, input_ids=tokens)


class StoredExperts(nn.Module):
    """A layer's routed experts, each of which is widened as it is used."""

    def __init__(self, matrices: Matrices, scope: str, like: Any) -> None:
        super().__init__()
        self.matrices, self.scope = matrices, scope
        self.num_experts, self.act_fn, self.limit = like.num_experts, like.act_fn, like.limit

    def expect(self, used: Iterable[int]) -> None:
        self.matrices.expect(name for number in used for name in self._names(number))

    def in_turn(
        self, used: Sequence[int], device: torch.device, block: int, tap: Tap
    ) -> Iterator[Expert]:
        self.expect(used)
        taken = ({name: self.matrices.take(name) for name in self._names(i)} for i in used)
        for expert in copied_ahead(taken, device):
            yield [partial(stored_product, self.matrices, *x, block, tap) for x in expert.items()]

    def forward(self, h: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        return _routed(self, 0, NO_TAP, h, chosen, weights).to(h.dtype)

    def _names(self, number: int) -> list[str]:
        return [f"{self.scope}.{number}.{matrix}.weight" for matrix in EXPERT_MATRICES]


def _route(
    router: Any, tap: Tap, h: Tensor, tokens: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's logits, and the weights and numbers of its experts."""
    with align_module_device(router):
        logits = tap.run(precise_linear, h.flatten(0, 1), router.weight)
        scores = router.score_fn(logits)
        if tokens is None:
            biased = scores + router.e_score_correction_bias.to(scores)
            chosen = best(biased, router.top_k)
        else:
            chosen = router.tid2eid.to(h.device)[tokens.flatten()].long()
    weights = scores.gather(1, chosen)
    weights = weights / (weights.sum(dim=-1, keepdim=True) + 1e-20)
    return logits, weights * router.routed_scaling_factor, chosen


def _routed(
    module: Any,
    block: int,
    tap: Tap,
    h: Float[Tensor, "token model"],
    chosen: Int[Tensor, "token rank"],
    weights: Float[Tensor, "token rank"],
) -> Float[Tensor, "token model"]:
    """Expert by expert, each over all of its tokens."""
    experts, order = chosen.flatten().sort(stable=True)
    # The one moment in a layer at which the host waits for the device.
    starts = torch.searchsorted(experts, torch.arange(module.num_experts + 1, device=h.device))
    bounds = starts.tolist()
    used = [i for i in range(module.num_experts) if bounds[i] < bounds[i + 1]]
    rows, weights = order // chosen.shape[1], weights.flatten()[order, None]
    total = torch.zeros_like(h, dtype=torch.promote_types(h.dtype, torch.float32))
    with align_module_device(module):
        if isinstance(module, StoredExperts):
            in_turn = module.in_turn(used, h.device, block, tap)
        else:
            in_turn = _in_turn(module, used, block)
        for number, expert in zip(used, in_turn, strict=True):
            for start in range(bounds[number], bounds[number + 1], _TOKENS):
                some = slice(start, min(start + _TOKENS, bounds[number + 1]))
                output = _through(module, expert, h[rows[some]], weights[some], tap)
                tap.run(add_rows, total, rows[some], output)
    return total


def _in_turn(module: Any, used: Sequence[int], block: int) -> Iterator[Expert]:
    """The experts of transformers' own module."""

    def product(weight: Tensor, x: Tensor) -> Tensor:
        return linear(rounded(x, block), weight)

    gate_up, down = module.gate_up_proj.unbind(), module.down_proj.unbind()
    for number in used:
        yield [partial(product, weight) for weight in (*gate_up[number].chunk(2), down[number])]


def _shared(module: Any, block: int, tap: Tap, h: Tensor) -> Tensor:
    projections = (module.gate_proj, module.up_proj, module.down_proj)
    expert = [partial(project, projection, block=block) for projection in projections]
    # A hook on a projection must see the whole sequence, once.
    if any(each._forward_hooks or each._forward_pre_hooks for each in projections):
        return _through(module, expert, h, None, tap)
    parts = [_through(module, expert, part, None, tap) for part in h.split(_TOKENS, dim=1)]
    return torch.cat(parts, dim=1)


def _through(module: Any, expert: Expert, x: Tensor, weight: Tensor | None, tap: Tap) -> Tensor:
    gate_proj, up_proj, down_proj = expert
    activation = module.act_fn
    # The fused kernel knows only the function, and would skip a hook on the module.
    if isinstance(activation, SiLUActivation | nn.SiLU) and not is_hooked(activation):
        activation = silu
    return down_proj(tap.run(swiglu, gate_proj(x), up_proj(x), weight, module.limit, activation))
