"""Estimating a local run from the model's sizes and a short probe."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

from interp.hooks.model import HookedModel
from interp.runner.budget import Budget
from interp.runner.cost import Cost
from interp.runner.job import Job
from interp.tasks.prompts import Task

_PROBE_TOKENS = 512
_PROBE_SECONDS = 10


def forecast(
    job: Job,
    shards: Sequence[range],
    task: Task,
    budget: Budget,
    compute: Callable[[Job, range], object],
) -> Cost:
    model, examples = budget.model, sum(map(len, shards))
    weights = list(model.network.parameters())
    tokens = task.modulus * task.length
    work = (examples * job.passes + job.setup * bool(examples)) * tokens
    operations = 2 * _active_weights(model) * work
    hollow = any(w.is_meta for w in weights) and not hasattr(model.network, "hf_device_map")
    if hollow or model.cfg.layerwise:
        seconds = operations / _product_rate()
        how = (
            "No pass was run. The time is a floor: the model's operations, attention's left out, "
            "at this machine's rate of matrix products."
        )
    else:
        per_token = _clean_seconds(model, task.length, budget) if examples else 0
        seconds, how = work * per_token, "The time is scaled from a short clean pass."
        setup, each = job.setup * tokens * per_token, job.passes * tokens * per_token
        if examples and setup + 2 * each < _PROBE_SECONDS:
            some = shards[0][: max(1, int(_PROBE_SECONDS / 4 / each))]
            first = _timed(partial(compute, job, some[:1]))
            each = _timed(partial(compute, job, some)) / len(some)
            seconds = max(0, first - each) + each * examples
            how = f"The time is scaled from a real run of {len(some)} example(s)."
    return Cost(
        model=model.cfg.name,
        prompts=examples * task.modulus,
        prompt_tokens=examples * tokens,
        passes=job.passes,
        weight_bytes=model.weight_bytes(),
        batch=budget.batch(task.length),
        batch_bytes=budget.batch_bytes(task.length),
        operations=operations,
        seconds=seconds,
        notes=(how,),
    )


def _active_weights(model: HookedModel) -> float:
    """Those that one token passes through: no embedding, and only its share of the experts."""
    settings = getattr(model.network, "config", None)
    share = getattr(settings, "num_experts_per_tok", 1) / getattr(settings, "n_routed_experts", 1)
    return sum(
        shape.numel() * (min(1, share) if ".experts." in name else 1)
        for name, shape in model.parameter_shapes().items()
        if model.cfg.d_vocab not in shape
    )


@torch.no_grad()
def _clean_seconds(model: HookedModel, length: int, budget: Budget) -> float:
    """For one token. A first, tiny pass pays for whatever starts up."""
    length = min(length, _PROBE_TOKENS)
    batch = min(
        budget.batch(length), _PROBE_TOKENS // length * (1 if model.device.type == "cpu" else 16)
    )
    tokens = torch.arange(batch * length).view(batch, length) % model.cfg.d_vocab
    model(tokens[:1, :8], last=1)
    return _timed(lambda: model(tokens, last=1).cpu()) / tokens.numel()


def _product_rate() -> float:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    side, dtype = (1024, torch.float32) if device == "cpu" else (8192, torch.bfloat16)
    x = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / min(_timed(lambda: (x @ x)[0, 0].item()) for _ in range(3))


def _timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
