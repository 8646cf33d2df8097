"""The random V4 on a GPU, fused and plain, beside transformers."""

from collections.abc import Iterator

import torch

import interp
from benchmarks import long, v4
from benchmarks.timing import best_of, random_tokens, require_same
from interp.hooks.engine.sweep import sweep


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    network = v4.network().cuda()
    fused, plain = (interp.wrap(network, kernels=kernels) for kernels in ("fused", "plain"))
    chunked = long.in_chunks(network)
    variants = [[interp.ZeroHead(*head, last=1)] for head in fused.heads.all()]
    for length in (16, 512, 8192, 131_072):
        tokens = random_tokens(1, length, v4.SPEC.vocab_size).cuda()
        jobs = {
            "Fused": lambda x=tokens: fused(x, last=1).cpu(),
            "Plain": lambda x=tokens: plain(x, last=1).cpu(),
            "Fused head sweep": lambda x=tokens: sweep(fused, x, variants).cpu(),
            f"transformers, in chunks of {long.CHUNK}": lambda x=tokens: chunked(x).cpu(),
        }
        whole = {"transformers, whole": lambda x=tokens: network(x, logits_to_keep=1).logits.cpu()}
        if length <= 8192:  # Its memory is quadratic.
            jobs |= whole
        ours = jobs["Fused"]()
        for name in jobs.keys() - {"Fused head sweep"} if length <= 8192 else ["Plain"]:
            require_same(ours, jobs[name](), name)
        times = zip(jobs, best_of(1 if length > 8192 else 5, *jobs.values()), strict=True)
        figures = {name: f"{1000 * taken:,.0f} ms" for name, taken in times}
        yield {"Tokens": f"{length:,}", **figures} | {x: figures.get(x, "") for x in whole}
