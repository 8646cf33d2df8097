"""A retrofit's logits, a query at a time, from the base model's modules and none of our kernels."""

import torch
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from tests.helpers.reference import on_grids


def retrofit_logits(network, tokens, grids=1):
    """For a Llama with a local window and no staggered heads."""
    body, length = network.base.model, tokens.shape[1]
    x = body.embed_tokens(tokens)
    angles = body.rotary_emb(x, torch.arange(length, device=x.device)[None])
    for block, memory in zip(body.layers, network.added.layers, strict=True):
        h, attention = block.input_layernorm(x), block.self_attn
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        q, k, v = (p(h).unflatten(2, (-1, attention.head_dim)) for p in projections)
        q, k = apply_rotary_pos_emb(q, k, *angles, unsqueeze_dim=2)
        z = torch.stack([_read(memory, h, q[:, t], k, v, t, grids) for t in range(length)], dim=1)
        x = x + attention.o_proj(z.flatten(2))
        x = x + block.mlp(block.post_attention_layernorm(x))
    return network.base.lm_head(body.norm(x))


def _read(memory, h, q, k, v, t, grids):
    shape = memory.compress_k.pooling
    ends = on_grids(shape, t, grids)
    keys, values = (
        torch.stack(
            [*x[:, max(0, t + 1 - shape.local) : t + 1].unbind(1)]
            + [_entry(branch, h, x, end) for end in ends],
            dim=2,
        ).repeat_interleave(q.shape[1] // k.shape[2], dim=1)
        for branch, x in ((memory.compress_k, k), (memory.compress_v, v))
    )
    weights = ((keys @ q[..., None]) / q.shape[-1] ** 0.5).softmax(dim=2)
    weights = weights / torch.tensor([1] * min(t + 1, shape.local) + [grids] * len(ends))[
        :, None
    ].to(q)
    return (weights * values).sum(dim=2) / weights.sum(dim=2)


def _entry(branch, h, x, end):
    first = end + 1 - branch.pooling.window
    held = range(max(0, first), end + 1)
    unit = h / h.square().mean(dim=2, keepdim=True).sqrt()
    logits = [
        torch.tensordot(unit[:, at], branch.gate_map[at - first], 1) + branch.gate_bias[at - first]
        for at in held
    ]
    pooled = (torch.stack(logits, dim=1).softmax(dim=1) * x[:, held]).sum(dim=1)
    return pooled * branch.entry_gain + branch.entry_bias
