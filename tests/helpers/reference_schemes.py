"""Chunked schemes as loops, one prompt at a time."""

import re
from pathlib import Path

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

PAGE = Path(__file__).parents[2] / "docs/eviction.md"


def documented(name):
    """The class of this name, from the page."""
    blocks = re.findall(r"```py\w*\n(.*?)```", PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)
    names = {"__name__": __name__}
    exec(next(block for block in blocks if f"class {name}(" in block).split("\n\n\n# ")[0], names)
    return names[name]


def reading(network, tokens, readable):
    """Logits [pos, vocab], where a query reads the positions ``readable(layer, q, keys, at)``."""

    def attention(module, q, k, v, mask, scaling, **_):
        z, group = torch.zeros_like(q), q.shape[1] // k.shape[1]
        for head in range(q.shape[1]):
            keys, values = k[0, head // group], v[0, head // group]
            for at, query in enumerate(q[0, head]):
                read = readable(module.layer_idx, query, keys, at)
                z[0, head, at] = (keys[read] @ query * scaling).softmax(dim=0) @ values[read]
        return z.transpose(1, 2), None

    ALL_ATTENTION_FUNCTIONS["loops"] = attention
    network.config._attn_implementation = "loops"
    try:
        return network(tokens[None], use_cache=False).logits[0]
    finally:
        network.config._attn_implementation = "eager"


def quest_logits(network, tokens, page, keep, cut, offset=0):
    def readable(layer, query, keys, at):
        if layer < 2 or at < cut:
            return list(range(at + 1))
        pages = {}
        for position in range(at + 1):
            pages.setdefault((position + offset) // page, []).append(position)
        *closed, own = pages.values()

        def bound(positions):
            low, high = keys[positions].amin(dim=0), keys[positions].amax(dim=0)
            return torch.maximum(query * low, query * high).sum()

        return sum(sorted(closed, key=bound, reverse=True)[:keep], own)

    return reading(network, tokens, readable)
