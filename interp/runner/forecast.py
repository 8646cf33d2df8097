"""Estimating a local run from the model's sizes and a short probe."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch

from interp.common.timing import seconds
from interp.hooks.model.hooked import HookedModel
from interp.runner.budget import Budget
from interp.runner.cost import Cost, Effort
from interp.runner.rates import Attention, token_seconds
from interp.tasks.prompts import Task

_PROBE_TOKENS = 512
_PROBE_SECONDS = 6


def forecast(
    rows: Callable[[range], object] | None,
    job: Effort,
    shards: Sequence[range],
    task: Task,
    budget: Budget,
) -> Cost:
    """``rows`` is run on a few examples if that is quick. Give none if a few are not typical."""
    model, examples = budget.model, sum(map(len, shards))
    tokens, batch = task.modulus * task.length, budget.batch(task.length)
    setup = job.setup if examples else 0
    work = (examples * job.passes + setup) * tokens
    # After its first token, a reply takes a step for each. At most, it runs to its limit.
    reply = max(job.reply_tokens, task.reply_tokens)
    steps = min(reply - 1, max(0, model.cfg.n_ctx - task.length))
    replies = examples * task.modulus * job.conditions
    rereads = task.length + steps // 2 if model.runs_whole(budget.how) else 1
    work += replies * steps * rereads
    all_steps = steps * -(-replies // min(batch, task.modulus if task.items else batch))
    with model.bare():  # Under a scheme, the prompt's pass is dense.
        layers = Counter(Attention.of(model, layer) for layer in model.heads.layers)
    # The middle of a prompt stands for all of it, since a query's cost is linear in its position.
    middle = max(1, task.length // 2)
    products = 2 * model.active_weights()
    attention = sum(count * layer.operations(model, middle) for layer, count in layers.items())

    def attention_seconds(position: int) -> float:
        return sum(count * layer.seconds(model, position) for layer, count in layers.items())

    if (fetching := model.fetch_seconds()) or not model.has_weights:
        batches = [-(-count * task.modulus // batch) for count in (examples, setup)]
        taken = work * (token_seconds(model, products) + attention_seconds(middle))
        taken += (
            batches[0] * max(int(job.passes), min(1, job.passes)) + batches[1] + all_steps
        ) * fetching
        how = "No pass was run. The time adds up products, attention, and fetching the weights."
    else:
        with model.bare():
            per_token = _clean_seconds(model, task.length, budget)
            per_step = _clean_seconds(model, 1, budget, rows=1) if steps else 0
        if task.length > _PROBE_TOKENS:
            per_token += max(0, attention_seconds(middle) - attention_seconds(_PROBE_TOKENS // 2))
        taken = work * per_token + all_steps * per_step
        how = "The time is scaled from a short pass and from attention."
        each = (taken - setup * tokens * per_token) / max(1, examples)
        if rows and examples and setup * tokens * per_token + 2 * each < _PROBE_SECONDS:
            some = shards[0][: max(1, int(_PROBE_SECONDS / 4 / each))]
            first = seconds(partial(rows, some[:1]))
            each = seconds(partial(rows, some)) / len(some)
            taken = max(0, first - each) + each * examples
            how = f"The time is scaled from a real run of {len(some)} example(s)."
    return Cost(
        model=model.cfg.name,
        prompts=examples * task.modulus,
        prompt_tokens=examples * tokens,
        reply_tokens=replies * (steps + 1) if steps else None,
        passes=job.passes + job.conditions * steps * rereads / task.length,
        weight_bytes=model.weight_bytes(),
        batch=batch,
        batch_bytes=budget.batch_bytes(task.length),
        operations=work * (products + attention),
        seconds=taken,
        notes=(how,),
    )


@torch.no_grad()
def _clean_seconds(model: HookedModel, length: int, budget: Budget, rows: int = 0) -> float:
    """For one token. A first, tiny pass pays for whatever starts up."""
    length = min(length, _PROBE_TOKENS)
    batch = rows or min(
        budget.batch(length), _PROBE_TOKENS // length * (1 if model.device.type == "cpu" else 16)
    )
    tokens = torch.arange(batch * length).view(batch, length) % model.cfg.d_vocab
    model(tokens[:1, :8], last=1)
    return seconds(lambda: model(tokens, last=1).cpu()) / tokens.numel()
