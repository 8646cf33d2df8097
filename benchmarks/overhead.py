"""A wrapped model with no hooks, beside transformers on the same weights."""

from collections.abc import Iterator

import torch

import interp
from benchmarks import v4
from benchmarks.timing import SMOL, best_of, random_tokens, require_same


def row(name: str, model: interp.HookedModel, batch: int, length: int) -> dict[str, object]:
    tokens = random_tokens(batch, length, model.cfg.d_vocab)
    jobs = (
        lambda: model(tokens, last=1),
        lambda: model.network(tokens, logits_to_keep=1, use_cache=False).logits,
    )
    require_same(*(job() for job in jobs), "transformers")
    ours, theirs = best_of(max(3, min(15, 2048 // length)), *jobs)
    figures = {"transformers": f"{1000 * theirs:,.0f} ms", "Ratio": f"{ours / theirs:.2f}"}
    return {"Model": name, "Prompts × tokens": f"{batch} × {length:,}", **figures}


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    smol = interp.load(SMOL, device="cpu")
    for sizes in [(1, 16), (4, 128), (1, 512), (1, 2048)]:
        yield row("SmolLM2-135M", smol, *sizes)
    for sizes in [(4, 128), (4, 512)]:
        yield row("Random V4", interp.wrap(v4.network()), *sizes)
