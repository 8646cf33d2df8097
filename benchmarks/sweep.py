"""The cost of knocking out every head, in clean passes."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

import interp
from benchmarks import peers, v4
from benchmarks.timing import SMOL, best_of, random_tokens, require_same, seconds
from interp.hooks.engine.sweep import sweep

PEERS = ("Plain hooks", "TransformerLens", "nnsight")


def row(name: str, model: interp.HookedModel, tokens: Tensor, **others: Callable) -> dict:
    """Time our sweep and each of ``others(heads)``, and check that they agree."""
    heads = model.heads.all()
    variants = [[interp.ZeroHead(*head, last=1)] for head in heads]
    ours = sweep(model, tokens, variants)
    clean, swept = best_of(5, lambda: model(tokens, last=1), lambda: sweep(model, tokens, variants))
    figures = dict.fromkeys(PEERS, "")
    for peer, other in others.items():
        taken = seconds(lambda: require_same(ours, other(heads), peer))  # noqa: B023
        figures[peer] = f"{taken / clean:.0f}"
    sizes = {"Heads": len(heads), "Prompts × tokens": "{} × {:,}".format(*tokens.shape)}
    return {"Model": name, **sizes, "phase-interp": f"{swept / clean:.2f}", **figures}


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    lab = interp.load(device="cpu")
    short = random_tokens(64, 124, lab.cfg.d_vocab)
    # TransformerLens and nnsight have no loader for it; plain hooks do what they would.
    yield row(
        "`default`", lab, short, **{PEERS[0]: lambda h: peers.with_hooks(lab, short, h, last=1)}
    )
    yield row("`default`", lab, random_tokens(16, 512, lab.cfg.d_vocab))
    yield _v4()
    smol = interp.load(SMOL, device="cpu")
    bridge = TransformerBridge.boot_transformers(SMOL, device="cpu", dtype=torch.float32)
    network, tokens = copy.deepcopy(smol.network), random_tokens(1, 2048, smol.cfg.d_vocab)
    few = tokens[:, :109]
    yield row(
        "SmolLM2-135M",
        smol,
        few,
        TransformerLens=lambda heads: peers.with_hooks(bridge, few, heads),
        nnsight=lambda heads: peers.with_nnsight(network, few, heads, smol.cfg.d_head, "o_proj"),
    )
    for length in (512, 2048):
        yield row("SmolLM2-135M", smol, tokens[:, :length])


def _v4() -> dict[str, object]:
    tokens, width = random_tokens(4, 512, v4.SPEC.vocab_size), v4.SPEC.head_dim
    plain, lens, traced = v4.network(), v4.bridge(v4.network()), v4.network()
    others = (
        lambda heads: peers.with_module_hooks(
            lambda: plain(tokens, logits_to_keep=1, use_cache=False).logits, plain, heads, width
        ),
        lambda h: peers.with_module_hooks(lambda: lens(tokens), lens.original_model, h, width),
        lambda heads: peers.with_nnsight(traced, tokens, heads, width, "o_a_proj"),
    )
    named = dict(zip(PEERS, others, strict=True))
    return row("Random V4", interp.wrap(v4.network()), tokens, **named)
