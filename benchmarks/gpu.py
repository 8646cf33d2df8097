"""The random V4 on a GPU, beside transformers where that fits."""

from collections.abc import Iterator

import torch

import interp
from benchmarks import long, v4
from benchmarks.timing import best_of, random_tokens, require_same
from interp.hooks.sweep import sweep


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    network = v4.network().cuda()
    model, chunked = interp.wrap(network), long.in_chunks(network)
    variants = [[interp.ZeroHead(*head, last=1)] for head in model.heads.all()]
    for length in (512, 8192, 131_072):
        tokens = random_tokens(1, length, v4.SPEC.vocab_size).cuda()
        jobs = (
            lambda x=tokens: model(x, last=1).cpu(),
            lambda x=tokens: sweep(model, x, variants).cpu(),
            lambda x=tokens: chunked(x).cpu(),
        )
        torch.cuda.reset_peak_memory_stats()
        ours, peak = jobs[0](), torch.cuda.max_memory_allocated()
        require_same(ours, jobs[2](), "transformers")
        clean, swept, theirs = best_of(1 if length > 8192 else 5, *jobs)
        yield {
            "Tokens": f"{length:,}",
            "One pass": f"{clean:.2f} s",
            "Its memory": f"{peak / 1e6:,.0f} MB",
            "Head sweep": f"{swept / clean:.2f} passes",
            f"transformers, in chunks of {long.CHUNK}": f"{theirs:.2f} s",
        }
