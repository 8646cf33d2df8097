"""The layer loop, with the stream mixing around each sublayer."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float, Int
from torch import Tensor

from interp.common.progress import progress_bar
from interp.kernels.norm import rescaled
from interp.kernels.past import Past, Piece, tile
from interp.kernels.streams import Streams, collapse, expand, hc_split_sinkhorn, mixing_logits
from interp.kernels.tap import NO_TAP, Tap
from interp.models.deepseek.attention import attention
from interp.models.deepseek.build import DeepSeekNetwork, V41Network
from interp.models.deepseek.engram import with_engram
from interp.models.deepseek.experts import mixture
from interp.models.deepseek.layers import LayerSpec
from interp.models.deepseek.step import Step
from interp.models.deepseek.storage import resident_weights


def run(
    network: DeepSeekNetwork,
    layers: Sequence[LayerSpec],
    tokens: Int[Tensor, "batch pos"],
    past: Past,
    tap: Tap = NO_TAP,
) -> Float[Tensor, "batch pos model"]:
    """The normalised final state of ``tokens``, which continue from ``past``."""
    return run_by_layer(network, layers, [Piece(tokens, past, tap, keep=tokens.shape[1])])[0]


def run_by_layer(
    network: DeepSeekNetwork,
    layers: Sequence[LayerSpec],
    pieces: Sequence[Piece],
    fp8_block: int = 0,
    progress: bool = False,
) -> list[Float[Tensor, "batch kept model"]]:
    """The normalised final states of the tokens that each piece keeps.

    All pieces go through a layer before any starts the next, so that each weight is fetched once.
    """
    model: Any = network.model
    # In V4.1 a sublayer reads with the weights that the one before it made.
    lagged = isinstance(network, V41Network)
    steps = [_embed(model, piece, fp8_block) for piece in pieces]
    blocks, tokens = (
        [layer.block for layer in layers],
        sum(piece.tokens.numel() for piece in pieces),
    )
    # For the work that all pieces share, which has no sites.
    kernels = Tap(twins=pieces[0].tap.twins) if pieces else NO_TAP
    # V4.1's layers hand on more than the streams, so none can be skipped.
    first = 0 if lagged else min((piece.tap.first_layer for piece in pieces), default=0)
    with progress_bar("layers", len(layers) - first, "layers", progress, inner=True) as bar:
        for number, layer in enumerate(layers[first:], start=first):
            scope = f"blocks.{number}"
            with resident_weights(
                blocks, number, device_of(layer.block.input_layernorm), tokens, kernels
            ):
                for step in steps:
                    _attention_sublayer(layer, step, step.tap.at(scope), lagged)
                _mlp_sublayer(layer.block, steps, scope, lagged, kernels)
            bar.update()
    finals = []
    for piece, step in zip(pieces, steps, strict=True):
        final = _final_state(model, step, lagged)
        finals.append(final[:, final.shape[1] - piece.keep :].clone())
    return finals


def _embed(model: Any, piece: Piece, fp8_block: int) -> Step:
    embedded = piece.tap("hook_embed", model.embed_tokens(piece.tokens))
    streams = embedded[:, :, None].expand(-1, -1, model.config.hc_mult, -1)
    first = torch.eye(streams.shape[2], device=streams.device)[0].expand(streams.shape[:3])
    return Step(piece.tokens, piece.past, piece.tap, model.rotary_emb, fp8_block, streams, first)


def _attention_sublayer(layer: LayerSpec, step: Step, tap: Tap, lagged: bool) -> None:
    block = layer.block
    step.streams = tap("hook_resid_pre", step.streams.to(device_of(block.input_layernorm)))
    if layer.engram is not None:
        eps = block.self_attn.config.rms_norm_eps
        step.streams = with_engram(layer.engram, step, eps, tap.at("engram"))
    x, post, comb = _read(block.attn_hc, step, tap.at("attn_hc"), lagged)
    h = tap("ln1.hook_normalized", block.input_layernorm(x))
    output = tap("hook_attn_out", attention(layer, h, step, tap.at("attn")))
    step.streams = tap("hook_resid_mid", tap.run(expand, step.streams, output, post, comb))


def _mlp_sublayer(
    block: Any, steps: Sequence[Step], scope: str, lagged: bool, kernels: Tap
) -> None:
    taps, inputs, mixes = [step.tap.at(scope) for step in steps], [], []
    for step, tap in zip(steps, taps, strict=True):
        x, *mix = _read(block.ffn_hc, step, tap.at("mlp_hc"), lagged)
        inputs.append(tap("ln2.hook_normalized", block.post_attention_layernorm(x)))
        mixes.append(mix)
    outputs = _experts(block.mlp, inputs, steps, kernels)
    for step, tap, output, mix in zip(steps, taps, outputs, mixes, strict=True):
        streams = tap.run(expand, step.streams, tap("hook_mlp_out", output), *mix)
        step.streams = tap("hook_resid_post", streams)


def _experts(mlp: Any, inputs: Sequence[Tensor], steps: Sequence[Step], tap: Tap) -> list[Tensor]:
    """The pieces go through together, unless that would put a whole prompt into a graph."""
    fp8_block = steps[0].fp8_block
    tokens = [tile(step.tokens, len(h)).to(h.device) for step, h in zip(steps, inputs, strict=True)]
    if len(inputs) == 1:
        return [mixture(mlp, inputs[0].contiguous(), tokens[0], fp8_block, tap)]
    outputs = {}
    for in_graph in (False, True):
        if group := [i for i, h in enumerate(inputs) if h.requires_grad == in_graph]:
            h, ids = (
                torch.cat([x[i].flatten(0, 1) for i in group])[None] for x in (inputs, tokens)
            )
            sizes = [tokens[i].numel() for i in group]
            parts = mixture(mlp, h, ids, fp8_block, tap)[0].split(sizes)
            outputs.update({i: y.view(inputs[i].shape) for i, y in zip(group, parts, strict=True)})
    return [outputs[i] for i in range(len(inputs))]


def _final_state(model: Any, step: Step, lagged: bool) -> Tensor:
    streams, pre = step.streams, step.pre
    if not lagged:
        streams = streams.to(device_of(model.hc_head))
        pre = step.tap("final_hc.hook_pre_mix", _final_mix(model.hc_head, streams))
    tap = step.tap.at("ln_final")
    x = tap.run(collapse, streams, pre).to(device_of(model.norm))
    return tap("hook_normalized", rescaled(model.norm, x, model.norm(x), tap))


def device_of(module: Any) -> torch.device:
    """Where a module computes. Offloaded weights lie on the meta device between calls."""
    device = next(module.parameters()).device
    return torch.device(module._hf_hook.execution_device) if device.type == "meta" else device


def _read(mixer: Any, step: Step, tap: Tap, lagged: bool) -> tuple[Tensor, Tensor, Tensor]:
    """A sublayer's input, and the weights that will mix its output into the streams."""
    with align_module_device(mixer):
        logits = tap.run(mixing_logits, step.streams, mixer.fn, mixer.input_norm.eps)
        sizes = mixer.hc_mult, mixer.hc_sinkhorn_iters, mixer.hc_eps
        pre, post, comb = tap.run(hc_split_sinkhorn, logits, mixer.scale, mixer.base, *sizes, tap)
    x = tap.run(collapse, step.streams, step.inherit(step.pre, step.streams) if lagged else pre)
    step.pre = pre
    return x, post, comb


def _final_mix(head: Any, streams: Streams) -> Tensor:
    with align_module_device(head):
        logits = mixing_logits(streams, head.hc_fn, head.input_norm.eps)
        return torch.sigmoid(logits * head.hc_scale + head.hc_base) + head.eps
