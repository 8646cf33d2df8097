"""A model's gates, and interventions on them. None of these touches a weight."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import torch
from torch import Tensor

from interp.common.advice import call_of, spelled
from interp.common.heads import Branch, Head, parse_places
from interp.errors import InterpError
from interp.hooks.analyses.needs import require_sites
from interp.hooks.edits.base import Intervention, require_whole
from interp.hooks.edits.press import no_sites
from interp.hooks.edits.writing import Edit
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.kernels.geometry import Geometry

Change = Callable[[Tensor], Tensor]

# Far below any logit, but finite: a window whose pinned slot is empty still has a softmax.
_CLOSED = -1e4


@dataclass(frozen=True)
class Gate:
    """One compressor branch. A ``tied`` one makes both keys and values."""

    scope: str
    branch: Literal["keys", "values", "tied", "indexer"]
    geometry: Geometry

    @property
    def layer(self) -> int:
        return layer_of(self.scope)

    def site(self, name: str) -> str:
        return f"{self.scope}.hook_{name}"


def gates_of(model: HookedModel) -> list[Gate]:
    """Every gate of the model. Raises if it has none."""
    if model.press is not None:
        raise no_sites("reading a gate")
    gates = []
    leaves = (".hook_gate", ".hook_gate_logits", ".hook_gate_bias", ".hook_gate_map")
    scopes = [site.rpartition(".")[0] for site in model.site_axes if site.endswith(leaves)]
    for scope in dict.fromkeys(scopes):
        geometry = model.geometry[layer_of(scope)]
        if ".indexer." in scope:
            gates.append(Gate(scope, "indexer", geometry))
        elif scope.endswith("compress_v"):
            gates.append(Gate(scope, "values", geometry))
        else:
            separate = scope.replace("compress_k", "compress_v") in scopes
            gates.append(Gate(scope, "keys" if separate else "tied", geometry))
    if not gates and any(layer.index_only for layer in model.geometry):
        cause = "a scheme only selects its tokens" if model.scheme else "it only selects its blocks"
        raise InterpError(
            f"{model.cfg.name} has no gates, since {cause}: use "
            f"{call_of('attribute', method='selection')}, or {call_of('cycle', windows=True)}"
        )
    if not gates and any(layer.compressed for layer in model.geometry):
        raise InterpError(
            f"{model.cfg.name} pools tokens, but has no site hook_gate, hook_gate_logits or "
            f"hook_gate_bias: {call_of('attribute', method='probe')} needs no gates"
        )
    if not gates:
        raise InterpError(
            f"{model.cfg.name} has no gates, since none of its layers pools tokens: "
            "use a compressed model, such as default"
        )
    return gates


def payload_sites(model: HookedModel, gate: Gate) -> list[str]:
    """Those of its payload's parameters that differ from slot to slot."""
    sites = map(gate.site, ("payload_map", "payload_bias", "halves"))
    return [site for site in sites if site in model.site_axes]


@dataclass(frozen=True)
class _GateEdit(Intervention):
    where: str | Sequence[str] = field(default="all", kw_only=True)
    branch: Branch = field(default="both", kw_only=True)

    is_uniform = True

    def __post_init__(self) -> None:
        for name in vars(self).keys() & {"shift", "slot"}:
            require_whole(self, name)
        parse_places(self.where)

    @abstractmethod
    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        """By site, for all KV heads; empty if this gate has nothing to change."""

    def _nothing(self) -> str:
        return "there is no gate there"

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        edits, chosen = {}, self._kv_heads(model)
        for gate in self._gates(model, chosen):
            changes = self._changes(model, gate)
            if not changes and parse_places(self.where):
                raise InterpError(f"layer {gate.layer} of {model.cfg.name}: {self._nothing()}")
            for site, change in changes.items():
                edits[site] = _on_heads(change, chosen[gate.layer])
        if not edits:
            raise InterpError(f"{model.cfg.name}: {self._nothing()}")
        return edits

    def _kv_heads(self, model: HookedModel) -> dict[int, Tensor]:
        """For each chosen layer, which of its KV heads are chosen."""
        gates = gates_of(model)
        heads = parse_places(self.where) or [Head(gate.layer) for gate in gates]
        layout = replace(model.heads, unit="kv", n_heads=model.cfg.n_kv_heads)
        chosen: dict[int, Tensor] = {}
        for head in heads:
            mask = chosen.setdefault(head.layer, torch.zeros(layout.n_heads, dtype=torch.bool))
            mask[layout.query_heads(head)] = True
            if all(gate.layer != head.layer for gate in gates):
                source = model.geometry[head.layer].entries_from
                owners = ", ".join(map(str, sorted({gate.layer for gate in gates})))
                reads = "" if source is None else f" (it reads layer {source}'s entries)"
                raise InterpError(
                    f"layer {head.layer} has no gated compressor{reads}; layers that do: {owners}"
                )
        return chosen

    def _gates(self, model: HookedModel, chosen: dict[int, Tensor]) -> list[Gate]:
        if self.branch not in get_args(Branch):
            raise InterpError(f"branch {self.branch!r}: use one of {', '.join(get_args(Branch))}")
        gates = [gate for gate in gates_of(model) if gate.layer in chosen]
        if self.branch in ("keys", "values") and any(gate.branch == "tied" for gate in gates):
            raise InterpError(
                f"{model.cfg.name} pools keys and values with one gate: use branch both or tied"
            )
        gates = [gate for gate in gates if self.branch in ("both", gate.branch)]
        if not gates:
            raise InterpError(f"{model.cfg.name} has no {self.branch} gate in those layers")
        return gates


def _on_heads(change: Change, heads: Tensor) -> Edit:
    # In every gate site, the KV head is the last axis but one.
    return lambda x, remaining: torch.where(heads.to(x.device)[:, None], change(x), x)


@dataclass(frozen=True)
class CycleGates(_GateEdit):
    """Give slot i the gate parameters of slot i - ``shift``.

    Slots cycle around the whole window. Where each stride block of an overlapping window has its
    own payload map, as in V4, they cycle within their block.

    Attributes:
        where: ``"all"``, or layers and KV heads such as ``["L4", "L12H3"]``.
        branch: ``"both"`` is every gate there, an indexer's included. The others are ``"keys"``,
            ``"values"``, ``"tied"`` (one gate for both) and ``"indexer"``.
        payload: Move each slot's payload parameters too, always around the whole window.
    """

    shift: int
    payload: bool = field(default=False, kw_only=True)

    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        def cycle(by_slot: Tensor) -> Tensor:
            ring = len(by_slot) if self.payload else gate.geometry.cycle
            return by_slot.unflatten(0, (-1, ring)).roll(self.shift % ring, dims=1).flatten(0, 1)

        if gate.site("payload") not in model.site_axes:  # It may have parameters with no site.
            require_sites(model, "cycle")
        sites = [gate.site("gate_map"), gate.site("gate_bias")] if gate.geometry.cycle else []
        if self.payload:
            sites += payload_sites(model, gate)
        return {site: cycle for site in sites if site in model.site_axes}

    def _nothing(self) -> str:
        return (
            "nothing to cycle, since its gates have the same parameters at every slot (mean "
            f"pooling, or a symmetric gate like V4.1's); {spelled('windows', True)} moves the "
            f"grid, and {spelled('roll_weights', True)} the weights"
        )


@dataclass(frozen=True)
class RollGateWeights(_GateEdit):
    """Give slot i the weight that the gate computed for slot i - ``shift``, from that slot's token.

    This is not cycling: a weight is applied to a token that did not earn it. The other fields are
    those of ``CycleGates``.
    """

    shift: int

    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        if (
            gate.site("gate_content") not in model.site_axes
            and gate.site("payload") in model.site_axes
        ):
            return {}
        shift = self.shift % gate.geometry.window
        return {gate.site("gate_logits"): lambda logits: logits.roll(shift, dims=2)}

    def _nothing(self) -> str:
        return "nothing to roll, since mean pooling weighs every slot alike"


@dataclass(frozen=True)
class UniformGate(_GateEdit):
    """Weigh all slots alike: mean pooling. The fields are those of ``CycleGates``."""

    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        return {gate.site("gate_logits"): torch.zeros_like}


@dataclass(frozen=True)
class PinGate(_GateEdit):
    """Put all the weight on one slot. The other fields are those of ``CycleGates``."""

    slot: int

    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        if not 0 <= self.slot < gate.geometry.window:
            raise InterpError(
                f"slot {self.slot}: layer {gate.layer} has slots 0-{gate.geometry.window - 1}"
            )

        def pin(logits: Tensor) -> Tensor:
            pinned = torch.full_like(logits, _CLOSED)
            pinned[:, :, self.slot] = 0
            return pinned

        return {gate.site("gate_logits"): pin}


@dataclass(frozen=True)
class SharpenGate(_GateEdit):
    """Multiply the gate's logits by ``factor``. The other fields are those of ``CycleGates``."""

    factor: float

    def _changes(self, model: HookedModel, gate: Gate) -> dict[str, Change]:
        if not 0 < self.factor < torch.inf:
            raise InterpError(f"factor {self.factor}: give a positive number; above 1 sharpens")
        return {gate.site("gate_logits"): lambda logits: logits * self.factor}
