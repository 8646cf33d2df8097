"""Weights under TransformerLens's names and shapes. Each is built when it is asked for.

They are the model's own: no norm is folded in. A matrix is read off by giving its module the
identity, which works alike for packed, streamed, grouped and offloaded weights.
"""

import math
from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError, format_bytes
from interp.hooks.model.text import Tokenising
from interp.kernels.tap import Handler

_LARGEST_STACK = 4_000_000_000
_ROWS_AT_A_TIME = 1024


class Weights(Tokenising):
    """An adapter gives ``weight`` and ``final_norm``, as far as its architecture has them."""

    def weight(self, scope: str, name: str) -> Tensor | None:
        """Such as ``W_O`` in ``blocks.3.attn``. The scope of ``W_E``, ``W_U`` and ``b_U`` is ""."""
        return None

    def final_norm(self) -> Callable[[Tensor], Tensor]:
        raise InterpError(f"{self.cfg.name} has no final norm that we can find")

    @property
    def W_E(self) -> Float[Tensor, "vocab model"]:
        return self._required("", "W_E")

    @property
    def W_U(self) -> Float[Tensor, "model vocab"]:
        return self._required("", "W_U")

    @property
    def b_U(self) -> Float[Tensor, " vocab"]:
        bias = self.weight("", "b_U")
        return self.W_U.new_zeros(self.cfg.d_vocab) if bias is None else bias

    @property
    def W_Q(self) -> Float[Tensor, "layer head model dim"]:
        return self._by_layer("W_Q")

    @property
    def W_K(self) -> Float[Tensor, "layer kv_head model dim"]:
        return self._by_layer("W_K")

    @property
    def W_V(self) -> Float[Tensor, "layer kv_head model dim"]:
        return self._by_layer("W_V")

    @property
    def W_O(self) -> Float[Tensor, "layer head dim model"]:
        return self._by_layer("W_O")

    def tokens_to_residual_directions(
        self, tokens: str | int | Tensor
    ) -> Float[Tensor, "... model"]:
        ids = torch.as_tensor(self.to_single_token(tokens) if isinstance(tokens, str) else tokens)
        directions = self.W_U.T
        return directions[(ids.squeeze() if ids.numel() == 1 else ids).to(directions.device)]

    def _by_layer(self, name: str) -> Tensor:
        cfg = self.cfg
        heads = cfg.n_heads if name in ("W_Q", "W_O") else cfg.n_kv_heads
        if (size := 4 * math.prod((cfg.n_layers, heads, cfg.d_head, cfg.d_model))) > _LARGEST_STACK:
            raise InterpError(
                f"{name} of all layers would take {format_bytes(size)}: "
                f"take it by layer, as model.blocks[i].attn.{name}"
            )
        layers = [self._required(f"blocks.{layer}.attn", name) for layer in range(cfg.n_layers)]
        if len({x.shape for x in layers}) > 1:
            raise InterpError(
                f"its layers' heads differ: take it by layer, as model.blocks[i].attn.{name}"
            )
        return torch.stack([x.to(layers[0].device) for x in layers])

    def _required(self, scope: str, name: str) -> Tensor:
        if (found := self.weight(scope, name)) is None:
            raise InterpError(
                f"{self.cfg.name} has no {name} in TransformerLens's form: its own weights are in "
                "model.network, and interp.attribute_phases needs none"
            )
        return found


@torch.no_grad()
def matrix(project: Handler, inputs: int, like: Tensor) -> Float[Tensor, "inputs outputs"]:
    """Of a linear or affine map, less its bias. ``like`` has the inputs' type and device."""
    parts = []
    for rows in torch.arange(inputs, device=like.device).split(_ROWS_AT_A_TIME):
        identity = (rows[:, None] == torch.arange(inputs, device=like.device)).to(like.dtype)
        parts.append(project(identity[None])[0])
    return torch.cat(parts) - project(like.new_zeros(1, 1, inputs))[0]


def by_head(name: str, whole: Tensor, d_head: int) -> Tensor:
    """[head, dim, model] of an output projection's matrix, and [head, model, dim] of the others."""
    if name == "W_O":
        return whole.unflatten(0, (-1, d_head))
    return whole.unflatten(1, (-1, d_head)).transpose(0, 1)
