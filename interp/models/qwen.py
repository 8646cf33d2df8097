"""A pass of Qwen3.8-Flash-Next through transformers' modules, with our attention and KV cache.

An attention layer pools its index keys by block, selects blocks, and reads their raw tokens. The
other layers are recurrent, and transformers computes them.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.models.qwen4_exp.modeling_qwen4_exp import apply_rotary_pos_emb

from interp.kernels.attention import attend
from interp.kernels.cache import closing_windows, raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import Selection, select
from interp.kernels.past import Past, tile
from interp.kernels.tap import Tap
from interp.kernels.transfer import to_device
from interp.models.calling import is_hooked

Hidden = Float[Tensor, "batch pos model"]
Streams = Float[Tensor, "batch pos stream model"]


def layer_geometry(layer: Any) -> Geometry:
    if not hasattr(layer, "self_attn"):
        return Geometry(local=0)
    indexer = layer.self_attn.indexer
    block = indexer.compress_ratio
    return Geometry(window=block, stride=block, topk=indexer.block_topk, index_only=True)


def run(model: Any, geometry: Sequence[Geometry], tokens: Tensor, past: Past, tap: Tap) -> Hidden:
    """What the output head reads."""
    embedded = tap("hook_embed", model.embed_tokens(tokens))
    x = embedded[:, :, None].repeat(1, 1, model.config.hc_count, 1)
    for number in range(tap.first_layer, len(geometry)):
        layer, at = model.layers[number], tap.at(f"blocks.{number}")
        x = at("hook_resid_pre", _beside(layer.attn_hyper_connection, x))
        state = _RecurrentState(past, len(x))
        if layer.ple is not None:
            looked_up = layer.ple(x.flatten(2), tile(tokens, len(x)).to(x.device), state)
            x = x + at("hook_ple_out", looked_up.view_as(x))
        h, mix = _read(layer.attn_hyper_connection, x, at, "attn_hc", "ln1")
        if geometry[number].stride:
            rotate = partial(_rotated, model.rotary_emb)
            output = _attention(layer.self_attn, geometry[number], h, rotate, past, at.at("attn"))
        else:
            output = _recurrent(layer.linear_attn, h, state, at.at("recurrent"))
        x = at("hook_resid_mid", x + mix * at("hook_attn_out", output)[:, :, None])
        h, mix = _read(layer.mlp_hyper_connection, x, at, "mlp_hc", "ln2")
        x = at("hook_resid_post", x + mix * at("hook_mlp_out", layer.mlp(h))[:, :, None])
    return tap("ln_final.hook_normalized", model.hyper_connection_mixer(x.flatten(2)))


def _beside(module: Any, x: Tensor) -> Tensor:
    """An offloaded module fetches its own inputs."""
    weight = next(module.parameters())
    return x if weight.is_meta else x.to(weight.device)


def _read(mixer: Any, x: Streams, tap: Tap, scope: str, norm: str) -> tuple[Hidden, Tensor]:
    """A sublayer's input, and the weights with which its output enters each stream."""
    h, _, mix = mixer(x.flatten(2))
    mix = tap(f"{scope}.hook_post_mix", mix)
    return tap(f"{norm}.hook_normalized", h), mix[..., None]


def _rotated(rotary: Any, x: Tensor, positions: Tensor) -> Tensor:
    cos, sin = (y.to(x.device) for y in rotary(x, to_device(positions[None], x.device)))
    rotated: Any = apply_rotary_pos_emb(x, cos=cos, sin=sin, unsqueeze_dim=2)
    return rotated


def _attention(
    module: Any, geometry: Geometry, h: Hidden, rotate: Any, past: Past, tap: Tap
) -> Hidden:
    positions, dim = past.positions(h.shape[1]), module.head_dim
    q, gate = module.q_proj(h).unflatten(-1, (-1, 2 * dim)).chunk(2, dim=-1)
    q = tap("hook_rot_q", rotate(module.q_norm(tap("hook_q", q)), positions))
    k, v = (each(h).unflatten(-1, (-1, dim)) for each in (module.k_proj, module.v_proj))
    k = tap("hook_rot_k", rotate(module.k_norm(tap("hook_k", k)), positions))
    source = raw_source(past, module, k, tap("hook_v", v), geometry)
    blocks = _select(module.indexer, geometry, h.detach(), rotate, past, tap.at("indexer"))
    if blocks is not None:
        source = replace(
            source, selection=_tokens_of(blocks, to_device(positions, h.device), geometry)
        )
    z = tap.run(attend, q, [source], module.scaling, tap)
    z = tap("hook_z", z * tap("hook_output_gate", gate.sigmoid()))
    return module.o_proj(z.flatten(2))


def _select(
    indexer: Any, geometry: Geometry, h: Hidden, rotate: Any, past: Past, tap: Tap
) -> Selection | None:
    """Each query's best closed blocks; ``None`` if it keeps them all."""
    positions, dim = past.positions(h.shape[1]), indexer.index_head_dim
    q, k = indexer.index_qk_proj(h).unflatten(-1, (-1, dim)).split([indexer.index_n_heads, 1], 2)
    slots, filled, starts = closing_windows(past, (indexer, "tokens"), k, geometry)
    filled = filled[..., None, None]
    mean = (tap("compress.hook_payload", slots).float() * filled).sum(dim=2) / filled.sum(dim=1)
    pooled = indexer.k_layernorm(tap("compress.hook_pooled", mean.to(k.dtype)))
    keys = past.extend((indexer, "keys"), tap("hook_index_k", rotate(pooled, starts)))
    is_watched = tap.watches_any() or is_hooked(indexer.q_layernorm)
    if keys.stop <= (geometry.topk or keys.stop) and not is_watched:
        return None
    q = tap("hook_index_q", rotate(indexer.q_layernorm(q), positions))
    weights = torch.full(q.shape[:3], dim**-0.5, device=q.device)
    return select(q, keys, weights, geometry.entries_after(positions + 1), geometry.topk, tap=tap)[
        0
    ]


def _tokens_of(blocks: Selection, positions: Int[Tensor, " pos"], geometry: Geometry) -> Selection:
    """Those of the chosen blocks and of the open one. A query that is left none reads itself."""
    own, open_block = positions[:, None], geometry.entries_after(positions + 1)[:, None]
    blocks = blocks.where(blocks < open_block, -1)
    blocks = torch.cat([blocks, open_block.expand(len(blocks), -1, -1)], dim=-1)
    slots = torch.arange(geometry.stride, device=blocks.device)
    tokens = (geometry.block_start(blocks)[..., None] + slots).flatten(2)
    reads = ((tokens >= 0) & (tokens <= own)).any(dim=-1, keepdim=True)
    return torch.cat([tokens, own.where(~reads, -1)], dim=-1)


def _recurrent(module: Any, h: Hidden, state: "_RecurrentState", tap: Tap) -> Hidden:
    def by_head(projection: Any, inputs: tuple[Tensor]) -> Tensor:
        return tap("hook_z", inputs[0].unflatten(-1, (module.num_v_heads, -1))).flatten(2)

    with ExitStack() as stack:
        if tap.watches("hook_z"):
            stack.enter_context(module.out_proj.register_forward_pre_hook(by_head))
        return module(h, cache_params=state)


class _RecurrentState:
    """What transformers' recurrent modules ask of a cache, kept in ours, which can be forked."""

    def __init__(self, past: Past, batch: int) -> None:
        self.past, self.batch = past, batch

    def is_recording_past(self, layer: int) -> bool:
        """Otherwise they would write into the stored tensors."""
        return True

    def get_conv_state(self, layer: int, state_idx: int = 0) -> Tensor | None:
        stored = self._stored(("convolved", layer, state_idx))
        return None if stored is None else stored.movedim(1, -1)

    def update_conv_state(
        self, new: Tensor, layer: int, state_idx: int = 0, *, conv_kernel_size: int
    ) -> Tensor:
        name = ("convolved", layer, state_idx)
        return self.past.extend(name, new.movedim(-1, 1), conv_kernel_size).whole().movedim(1, -1)

    def get_recurrent_state(self, layer: int, state_idx: int = 0) -> Tensor | None:
        stored = self._stored(("recurrent", layer))
        return None if stored is None else stored[:, 0].clone()

    def update_recurrent_state(self, state: Tensor, layer: int) -> None:
        self.past.extend(("recurrent", layer), state[:, None], keep=1)

    def _stored(self, name: tuple) -> Tensor | None:
        track = self.past.tracks.get(name)
        return None if track is None else tile(track.whole(), self.batch)
