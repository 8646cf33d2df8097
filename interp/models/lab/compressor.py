"""The learned maps that turn a window of tokens into a key or a value."""

from collections.abc import Iterator

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from interp.kernels.tap import Tap
from interp.models.gate import Gated, gate_sites, per_slot, zeros
from interp.models.lab.config import AttentionConfig, LabConfig


def compressor_sites(config: AttentionConfig) -> Iterator[str]:
    if not config.is_gated:
        yield "hook_pooled"
        return
    if max(config.map_of_slot(config.payload_maps)) > 0:
        yield "hook_payload_map"
    if config.payload_bias:
        yield "hook_payload_bias"
    yield from gate_sites(config)


class Compressor(Gated):
    """One branch, whose payload at slot i is C_i h_i."""

    def __init__(self, model: LabConfig, config: AttentionConfig) -> None:
        super().__init__()
        self.payload_map_of = list(config.map_of_slot(config.payload_maps))
        maps, payload = max(self.payload_map_of) + 1, (model.n_kv_heads, model.d_head)
        self.payload_map = nn.Parameter(torch.zeros(maps, model.d_model, *payload))
        self.payload_bias = zeros(config.payload_bias, config.window, *payload)
        self.payload_gain = nn.Parameter(torch.ones(())) if config.payload_norm else None
        self.add_gate(config, model.d_model, *payload)

    def forward(
        self,
        h: Float[Tensor, "batch entry slot model"],
        filled: Bool[Tensor, "entry slot"],
        tap: Tap,
    ) -> Float[Tensor, "batch entry head dim"]:
        if len(self.payload_map) == 1:
            payload = torch.tensordot(h, self.payload_map[0], dims=1)
        else:
            maps = tap("hook_payload_map", self.payload_map[self.payload_map_of])
            payload = per_slot(h, self.placed(maps))
        if self.payload_bias is not None:
            payload = payload + self.placed(tap("hook_payload_bias", self.payload_bias.clone()))
        if self.payload_gain is not None:
            payload = self.payload_gain * rms_norm(payload, payload.shape[-1:], eps=1e-6)
        return self.pool(h, payload, filled, tap)

    def weight(self, name: str) -> Tensor | None:
        if name == "W_payload":
            return self.payload_map[self.payload_map_of]
        return self.payload_bias if name == "b_payload" else super().weight(name)
