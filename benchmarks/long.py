"""One pass of the random V4 over a long prompt, beside its peers."""

from collections.abc import Callable, Iterator

import nnsight
import torch
from torch import Tensor
from transformers import DeepseekV4ForCausalLM

import interp
from benchmarks import v4
from benchmarks.timing import alone, random_tokens, require_same, with_peak

CHUNK = 512
OURS = "phase-interp, caching every head's output and every gate"


def ours(model: DeepseekV4ForCausalLM) -> Callable:
    hooked = interp.wrap(model)
    live = hooked.sites(lambda site: site.endswith(("hook_z", "compress_k.hook_gate")))
    return lambda tokens: hooked.run_with_cache(tokens, names_filter=live, last=1)[0]


def in_chunks(model: DeepseekV4ForCausalLM) -> Callable:
    def run(tokens: Tensor) -> Tensor:
        past = None
        for chunk in tokens.split(CHUNK, dim=1):
            output = model(chunk, past_key_values=past, use_cache=True, logits_to_keep=1)
            past = output.past_key_values
        return output.logits

    return run


def with_nnsight(model: DeepseekV4ForCausalLM) -> Callable:
    traced = nnsight.NNsight(model)

    def run(tokens: Tensor) -> Tensor:
        with traced.trace(tokens, logits_to_keep=1, use_cache=False):
            logits = traced.output.logits.save()
        return logits

    return run


RUNNERS = {
    OURS: ours,
    f"transformers, in chunks of {CHUNK}": in_chunks,
    "transformers": lambda model: lambda x: model(x, logits_to_keep=1, use_cache=False).logits,
    "TransformerLens": v4.bridge,
    "nnsight": with_nnsight,
}


@torch.no_grad()
def one_pass(name: str, length: int) -> tuple[float, float, list[float]]:
    run, tokens = RUNNERS[name](v4.network()), random_tokens(1, length, v4.SPEC.vocab_size)
    run(tokens[:, :16])
    logits: list[float] = []
    return *with_peak(lambda: logits.extend(run(tokens)[0, -1].tolist())), logits


def rows() -> Iterator[dict[str, object]]:
    first: dict[int, Tensor] = {}
    for name, length in [*((name, 8192) for name in RUNNERS), (OURS, 131_072)]:
        taken, megabytes, logits = alone(one_pass, name, length)
        require_same(first.setdefault(length, torch.tensor(logits)), torch.tensor(logits), name)
        figures = {"Time": f"{taken:.1f} s", "Memory": f"{megabytes:,.0f} MB"}
        yield {"Tool": name, "Tokens": f"{length:,}", **figures}
