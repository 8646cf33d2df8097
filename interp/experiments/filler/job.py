"""The filler sweep: does a decoration in front of a prompt change its next token?"""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.filler.options import FillerOptions
from interp.experiments.filler.result import FillerSweep
from interp.results.base import CLEAN
from interp.runner.evaluator import Evaluator
from interp.runner.job import Job
from interp.runner.loop import run
from interp.tasks.own import OwnTask


@takes(FillerOptions)
def sweep_filler(options: FillerOptions) -> FillerSweep:
    """P(a) - P(b) for the next token, as filler in front of the prompt grows a token at a time."""
    result = run(options.parsed(), _job)
    options.save_items()
    return result


def _job(evaluator: Evaluator) -> Job:
    task = evaluator.task
    assert isinstance(task, OwnTask)
    blank, ((a, *_),), (b,) = task.candidates(0)
    if blank:
        raise InterpError(
            f"{task.items[0].answer[0]!r} starts with a blank token: end the prompt with that blank"
        )

    def rows(numbers: range) -> Iterator[pd.DataFrame]:
        families = {number: task.shifted(number) for number in numbers}
        queries = [replace(s.query, candidates=(a, b)) for each in families.values() for s in each]
        replies = iter(evaluator.ask(queries, 1))
        for number, shifted in families.items():
            own = [next(replies) for _ in shifted]
            table = pd.DataFrame(
                {
                    "condition": CLEAN,
                    "example": number,
                    "phase": phase,
                    "shift": each.shift,
                    **{
                        name: round(reply.logprobs.get(token, math.nan), 6)
                        if reply.ending in ("stop", "length")
                        else math.nan
                        for name, token in (("logprob_a", a), ("logprob_b", b))
                    },
                    "ending": reply.ending,
                    "extra_tokens": reply.extra_tokens,
                    "reply": reply.text,
                }
                for phase, (each, reply) in enumerate(zip(shifted, own, strict=True))
            )
            yield evaluator.with_backends(table, own)

    labels = {"candidates": [task.tokenizer.decode([t]) for t in (a, b)]}
    return replace(evaluator, scores=None).job(FillerSweep, [CLEAN], rows, labels=labels)
