"""Ways to even out the phases while training. ``docs/runs.md`` says what each achieves.

A head *holds* a phase if its key gate favours a token at that phase and its value gate the next.
"""

from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.errors import InterpError
from interp.kernels.geometry import Geometry
from interp.kernels.tap import Handler
from interp.models.gate import Gated

# A phase held this weakly counts as not held, which bounds its pull on the gates.
_FAINT = 1e-3


def gate_pairs(layers: Sequence[nn.Module]) -> dict[int, tuple[Gated, Gated]]:
    """The key and value gates of each layer that pools. In a tied layer they are one."""
    found = ([m for m in layer.modules() if isinstance(m, Gated)] for layer in layers)
    return {layer: (gates[0], gates[-1]) for layer, gates in enumerate(found) if gates}


@torch.no_grad()
def cover_phases(layers: Sequence[nn.Module], strength: float) -> None:
    """Tilt each head's gate biases toward the phase that the fewest earlier heads hold."""
    held: dict[tuple[int, int], int] = {}
    for keys, values in gate_pairs(layers).values() if strength else ():
        if keys.gate_bias is None or values.gate_bias is None or keys.pooling.window < 2:
            raise InterpError("gate_cover needs gate biases, and windows of at least 2 tokens")
        geometry = keys.geometry
        for head, first in enumerate(keys.first_slots):
            slots = range(keys.pooling.window - 1)
            phases = [(geometry.stride, geometry.phase(first + slot)) for slot in slots]
            slot = min(slots, key=lambda slot: held.get(phases[slot], 0))
            held[phases[slot]] = held.get(phases[slot], 0) + 1
            keys.gate_bias[slot, head] += strength
            values.gate_bias[slot + 1, head] += strength


class Coverage:
    """The penalty for phases that no head holds. Its handlers watch the gates of one pass."""

    def __init__(self, layers: Sequence[nn.Module], weight: float) -> None:
        self.weight = weight
        self.geometry = {i: keys.geometry for i, (keys, _) in gate_pairs(layers).items()}
        self.gates: dict[int, list[Tensor]] = {}

    def handlers(self) -> dict[str, Handler]:
        return {
            f"blocks.{layer}.attn.compress_{branch}.hook_gate": partial(self._keep, layer)
            for layer in (self.geometry if self.weight else ())
            for branch in "kv"
        }

    def penalty(self) -> Tensor | float:
        """Minus the mean over phases of the log of how much all heads together hold each."""
        held: dict[int, Tensor] = {}
        for layer, gates in self.gates.items():
            geometry = self.geometry[layer]
            by_phase = _held(geometry, gates[0], gates[-1])
            held[geometry.stride] = held.get(geometry.stride, 0) + by_phase
        if not held:
            return 0.0
        return -self.weight * (torch.cat([*held.values()]).clamp(max=1) + _FAINT).log().mean()

    def _keep(self, layer: int, gate: Tensor) -> Tensor:
        self.gates.setdefault(layer, []).append(gate)
        return gate


def _held(
    geometry: Geometry,
    keys: Float[Tensor, "batch entry slot head channel"],
    values: Float[Tensor, "batch entry slot head channel"],
) -> Float[Tensor, " phase"]:
    pairs = keys[:, :, :-1].mean(dim=4) * values[:, :, 1:].mean(dim=4)
    by_slot = pairs.mean(dim=(0, 1)).sum(dim=1)
    phases = geometry.phase(torch.arange(len(by_slot), device=by_slot.device))
    return by_slot.new_zeros(geometry.stride).index_add(0, phases, by_slot)


def toward_worst_phase(
    losses: Float[Tensor, " query"], phases: Int[Tensor, " query"], stride: int, share: float
) -> Tensor:
    """The mean loss, with ``share`` of its weight moved to the phase whose loss is highest."""
    members = (phases[:, None] == torch.arange(stride, device=phases.device)).to(losses.dtype)
    by_phase = losses @ members / members.sum(dim=0).clamp(min=1)
    return (1 - share) * losses.mean() + share * by_phase.max()
