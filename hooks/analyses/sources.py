"""Following each head's final read back through the entries, to the tokens that they pooled."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from interp.hooks.analyses.linear import Linearised
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of

ByToken = Float[Tensor, "batch head token"]


@dataclass
class Sources:
    """One layer's query heads at the final position.

    Attributes:
        raw_attention: On each token itself. With ``entry_attention`` and ``sink`` it sums to 1.
        entry_attention: Attention on an entry times the gate on the token's slot, averaged over
            channels.
        raw_share: Of the logit.
        entry_share: The same product, channel by channel, with the entry's norm held fixed.
        share: The head's whole share. The tokens' sum to it, unless something edits the entries.
    """

    raw_attention: ByToken
    entry_attention: ByToken
    sink: Float[Tensor, "batch head"]
    raw_share: ByToken
    entry_share: ByToken
    share: Float[Tensor, "batch head"]


def value_scope(model: HookedModel, layer: int) -> str | None:
    """The compressor that makes the values of the entries which a layer reads."""
    geometry = model.geometry[layer]
    writer = layer if geometry.entries_from is None else geometry.entries_from
    scopes = (f"blocks.{writer}.attn.compress_{branch}" for branch in "vk")
    return next((scope for scope in scopes if f"{scope}.hook_payload" in model.site_axes), None)


@torch.no_grad()
def token_sources(
    model: HookedModel, tokens: Int[Tensor, "batch pos"], linear: Linearised, how: Pass = PLAIN
) -> dict[int, Sources]:
    """By layer. It takes one more pass, in which the windows are split as they go by."""
    length, shares, layers = tokens.shape[1], linear.shares, {}
    for layer in model.heads.layers:
        site = f"blocks.{layer}.attn.hook_{{}}pattern".format
        raw, raw_share = (x[site("")][:, :, -1] for x in (linear.values, shares))
        raw, raw_share = (pad(x, (length - x.shape[-1], 0)) for x in (raw, raw_share))
        share, sink = raw_share.sum(dim=-1), torch.zeros(raw.shape[:2])
        if site("entry_") in shares:
            share += shares[site("entry_")][:, :, -1].sum(dim=-1)
        if site("sink_") in linear.values:
            sink += linear.values[site("sink_")][:, :, -1, 0]
        layers[layer] = Sources(
            raw, torch.zeros_like(raw), sink, raw_share, torch.zeros_like(raw), share
        )
    readers: dict[str, dict[int, Sources]] = {}
    for layer, sources in layers.items():
        if (scope := value_scope(model, layer)) is not None:
            readers.setdefault(scope, {})[layer] = sources
    if readers:
        with model.intervene(_SplitWindows(linear, readers, length)):
            model(tokens, last=1, how=how)
    return layers


class _SplitWindows(Intervention):
    """Changes nothing, and adds each slot's part to its readers' sources."""

    def __init__(
        self, linear: Linearised, readers: Mapping[str, Mapping[int, Sources]], length: int
    ) -> None:
        self.linear, self.readers, self.length = linear, readers, length
        self.gates: dict[str, Tensor] = {}

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        edits: dict[str, Edit] = {}
        for scope in self.readers:
            if f"{scope}.hook_gate" in model.site_axes:
                edits[f"{scope}.hook_gate"] = partial(self._keep, scope)
            edits[f"{scope}.hook_payload"] = partial(self._split, model, scope)
        return edits

    def _keep(self, scope: str, gate: Tensor, remaining: Remaining) -> Tensor:
        self.gates[scope] = gate
        return gate

    def _split(
        self, model: HookedModel, scope: str, payload: Tensor, remaining: Remaining
    ) -> Tensor:
        if not payload.shape[1]:
            return payload
        writer, geometry = layer_of(scope), model.geometry[layer_of(scope)]
        closed = geometry.entries_after(self.length - int(remaining[0, -1]))
        entries = range(closed - payload.shape[1], closed)
        gate = self.gates.pop(scope, torch.ones_like(payload[..., :1])).float()
        parts = model.entry_parts(writer, gate, payload.float(), entries).cpu()
        ends = geometry.block_start(torch.arange(entries.start, entries.stop) + 1)
        # A slot before the prompt has no weight.
        tokens = (ends[:, None] + torch.arange(-geometry.window, 0)).clamp(min=0).flatten()
        kv_heads, weight = payload.shape[3], gate.mean(dim=-1).cpu()
        for layer, sources in self.readers[scope].items():
            pattern = self.linear.values[f"blocks.{layer}.attn.hook_entry_pattern"][:, :, -1]
            pattern = pattern[..., entries.start : entries.stop].unflatten(1, (kv_heads, -1))
            gradient = self.linear.gradients[f"blocks.{layer}.attn.hook_entry_z"][:, -1]
            effect = torch.einsum("beskd,bkhd->bkhes", parts, gradient.unflatten(1, (kv_heads, -1)))
            attention = torch.einsum("bkhe,besk->bkhes", pattern, weight)
            for total, x in (
                (sources.entry_attention, attention),
                (sources.entry_share, pattern[..., None] * effect),
            ):
                total.index_add_(2, tokens, x.flatten(1, 2).flatten(2))
        return payload
