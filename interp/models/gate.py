"""The learned gate that decides how much of each token in a window goes into its entry."""

from collections.abc import Iterator

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from interp.kernels.compress import pool
from interp.kernels.tap import Tap
from interp.models.pooling import Pooling


class Gated(nn.Module):
    """entry = Σ softmax(Z_i h_i + b_i) ⊙ payload_i, over the slots i of each head's window."""

    def add_gate(self, config: Pooling, d_model: int, kv_heads: int, d_head: int) -> None:
        self.pooling, self.first_slots = config, config.first_slots(kv_heads)
        self.geometry = config.geometry(kv_heads)
        self.gate_map_of = list(config.map_of_slot(config.gate_maps))
        gate, gated = (kv_heads, d_head if config.gate == "vector" else 1), config.gate != "mean"
        self.gate_map = zeros(gated, max(self.gate_map_of) + 1, d_model, *gate)
        self.gate_bias = zeros(gated and config.gate_bias, config.window, *gate)

    def pool(
        self,
        h: Float[Tensor, "batch entry slot model"],
        payload: Float[Tensor, "batch entry slot head dim"],
        filled: Bool[Tensor, "entry slot"],
        tap: Tap,
    ) -> Float[Tensor, "batch entry head dim"]:
        if self.gate_map is None:
            logits = torch.zeros_like(payload[..., :1])
        else:
            maps = tap("hook_gate_map", self.gate_map[self.gate_map_of])
            logits = tap("hook_gate_content", per_slot(h, self.placed(maps)))
        if self.gate_bias is not None:
            # A copy, so that a hook which writes in place cannot reach the parameter.
            logits = logits + self.placed(tap("hook_gate_bias", self.gate_bias.clone()))
        return pool(payload, logits, self._open(filled), tap)

    def weight(self, name: str) -> Tensor | None:
        """``W_gate`` [slot, model, kv_head, channel] or ``b_gate``, by each head's own slots."""
        if name == "W_gate" and self.gate_map is not None:
            return self.gate_map[self.gate_map_of]
        return self.gate_bias if name == "b_gate" else None

    def placed(self, by_slot: Float[Tensor, "slot ... head dim"]) -> Tensor:
        """Parameters by each head's own slots, moved to where its window lies in the layer's."""
        if not any(self.first_slots):
            return by_slot
        own = self._own_slots(by_slot.device).clamp(0, self.pooling.window - 1)
        return by_slot.take_along_dim(own.view(len(own), *[1] * (by_slot.ndim - 3), -1, 1), dim=0)

    def _open(self, filled: Bool[Tensor, "entry slot"]) -> Bool[Tensor, "entry slot *head"]:
        if not any(self.first_slots):
            return filled
        own = self._own_slots(filled.device)
        inside = filled[..., None] & (own >= 0) & (own < self.pooling.window)
        # A head's first window can end before the first token. It pools what there is.
        return inside.where(inside.any(dim=1, keepdim=True), filled[..., None])

    def _own_slots(self, device: torch.device) -> Tensor:
        slots = torch.arange(self.geometry.window, device=device)
        return slots[:, None] - torch.tensor(self.first_slots, device=device)


def gate_sites(config: Pooling) -> Iterator[str]:
    if config.gate != "mean":
        yield from ("hook_gate_map", "hook_gate_content")
        if config.gate_bias:
            yield "hook_gate_bias"
    yield from ("hook_gate_logits", "hook_gate", "hook_payload", "hook_pooled")


def zeros(wanted: bool, *shape: int) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(shape)) if wanted else None


def per_slot(h: Tensor, maps: Float[Tensor, "slot model head dim"]) -> Tensor:
    return torch.einsum("besm,smhd->beshd", h, maps)
