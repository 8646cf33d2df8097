"""The learned maps that turn a window of tokens into a key or a value."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from interp.kernels.compress import pool
from interp.kernels.tap import Tap
from interp.lab.config import AttentionConfig, LabConfig


class Compressor(nn.Module):
    """One branch: entry = Σ softmax(Z_i h_i + b_i) ⊙ C_i h_i, over the slots i of a window."""

    def __init__(self, model: LabConfig, config: AttentionConfig) -> None:
        super().__init__()
        self.payload_map_of = list(config.map_of_slot(config.payload_maps))
        self.gate_map_of = list(config.map_of_slot(config.gate_maps))
        payload = (model.n_kv_heads, model.d_head)
        gate = (model.n_kv_heads, model.d_head if config.gate == "vector" else 1)
        gated = config.gate != "mean"

        def zeros(wanted: bool, *shape: int) -> nn.Parameter | None:
            return nn.Parameter(torch.zeros(shape)) if wanted else None

        maps = max(self.payload_map_of) + 1
        self.payload_map = nn.Parameter(torch.zeros(maps, model.d_model, *payload))
        self.payload_bias = zeros(config.payload_bias, config.window, *payload)
        self.payload_gain = nn.Parameter(torch.ones(())) if config.payload_norm else None
        self.gate_map = zeros(gated, max(self.gate_map_of) + 1, model.d_model, *gate)
        self.gate_bias = zeros(gated and config.gate_bias, config.window, *gate)

    def forward(
        self,
        h: Float[Tensor, "batch entry slot model"],
        filled: Bool[Tensor, "entry slot"],
        tap: Tap,
    ) -> Float[Tensor, "batch entry head dim"]:
        if len(self.payload_map) == 1:
            payload = torch.tensordot(h, self.payload_map[0], dims=1)
        else:
            payload = _per_slot(h, self.payload_map[self.payload_map_of])
        if self.payload_bias is not None:
            payload = payload + self.payload_bias
        if self.payload_gain is not None:
            payload = self.payload_gain * rms_norm(payload, payload.shape[-1:], eps=1e-6)

        if self.gate_map is None:
            logits = torch.zeros_like(payload[..., :1])
        else:
            maps = tap("hook_gate_map", self.gate_map[self.gate_map_of])
            logits = tap("hook_gate_content", _per_slot(h, maps))
        if self.gate_bias is not None:
            # A copy, so that a hook which writes in place cannot reach the parameter.
            logits = logits + tap("hook_gate_bias", self.gate_bias.clone())
        return pool(payload, logits, filled, tap)


def _per_slot(h: Tensor, maps: Float[Tensor, "slot model head dim"]) -> Tensor:
    return torch.einsum("besm,smhd->beshd", h, maps)
