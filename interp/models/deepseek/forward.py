"""The layer loop, with the stream mixing around each sublayer."""

from collections.abc import Sequence
from typing import Any

import torch
from accelerate.utils import align_module_device
from jaxtyping import Float, Int
from torch import Tensor

from interp.kernels.norm import rescaled
from interp.kernels.past import Past, tile
from interp.kernels.streams import Streams, collapse, expand, hc_split_sinkhorn, mixing_logits
from interp.kernels.tap import NO_TAP, Tap
from interp.models.deepseek.attention import attention
from interp.models.deepseek.build import DeepSeekNetwork, V41Network
from interp.models.deepseek.plan import LayerPlan
from interp.models.deepseek.step import Step


def run(
    network: DeepSeekNetwork,
    plans: Sequence[LayerPlan],
    tokens: Int[Tensor, "batch pos"],
    past: Past,
    tap: Tap = NO_TAP,
) -> Float[Tensor, "batch pos model"]:
    """The normalised final state of ``tokens``, which continue from ``past``."""
    model: Any = network.model
    step = Step(tokens, past, model.rotary_emb)
    embedded = tap("hook_embed", model.embed_tokens(tokens))
    streams = embedded[:, :, None].expand(-1, -1, network.config.hc_mult, -1)
    # In V4.1 a sublayer reads with the weights that the one before it made.
    lagged = isinstance(network, V41Network)
    previous = torch.eye(streams.shape[2], device=streams.device)[0].expand(streams.shape[:3])

    for number, plan in enumerate(plans):
        at, block = tap.at(f"blocks.{number}"), plan.block
        streams = at("hook_resid_pre", streams.to(device_of(block.input_layernorm)))
        pre, post, comb = _mix(block.attn_hc, streams, at.at("attn_hc"))
        read = step.inherit(previous, streams) if lagged else pre
        h = at("ln1.hook_normalized", block.input_layernorm(collapse(streams, read)))
        output = at("hook_attn_out", attention(plan, h, step, at.at("attn")))
        streams = at("hook_resid_mid", expand(streams, output, post, comb))

        previous, post, comb = _mix(block.ffn_hc, streams, at.at("mlp_hc"))
        read = pre if lagged else previous
        h = at("ln2.hook_normalized", block.post_attention_layernorm(collapse(streams, read)))
        output = block.mlp(h.contiguous(), input_ids=tile(tokens, len(h)).to(h.device))
        streams = at("hook_resid_post", expand(streams, at("hook_mlp_out", output), post, comb))

    if not lagged:
        streams = streams.to(device_of(model.hc_head))
        previous = tap("final_hc.hook_pre_mix", _final_mix(model.hc_head, streams))
    x, tap = collapse(streams, previous), tap.at("ln_final")
    return tap("hook_normalized", rescaled(model.norm, x, model.norm(x), tap))


def device_of(module: Any) -> torch.device:
    """Where a module computes. Offloaded weights lie on the meta device between calls."""
    device = next(module.parameters()).device
    return torch.device(module._hf_hook.execution_device) if device.type == "meta" else device


def _mix(mixer: Any, streams: Streams, tap: Tap) -> tuple[Tensor, Tensor, Tensor]:
    with align_module_device(mixer):
        logits = mixing_logits(streams, mixer.fn, mixer.input_norm.eps)
        sizes = mixer.hc_mult, mixer.hc_sinkhorn_iters, mixer.hc_eps
        return hc_split_sinkhorn(logits, mixer.scale, mixer.base, *sizes, tap)


def _final_mix(head: Any, streams: Streams) -> Tensor:
    with align_module_device(head):
        logits = mixing_logits(streams, head.hc_fn, head.input_norm.eps)
        return torch.sigmoid(logits * head.hc_scale + head.hc_base) + head.eps
