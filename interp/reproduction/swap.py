"""The swap test, which tells recall from guessing among the values of the right window."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from interp.common.options import takes
from interp.options.run import RunOptions
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.stats.resampling import Array, bootstrap_means, interval
from interp.tasks.prompts import Prompts

# The family's records are a key and a value, back to back.
_RECORD = 2
LEAST_LEAD = 0.03


@takes(RunOptions)
def measure_swapped(options: RunOptions) -> Measurement:
    """How often the old value is given, once it has changed places with another in its window."""
    return run(options.parsed(), _job)


def _job(evaluator: LocalEvaluator) -> Job:
    stride = max(layer.stride for layer in evaluator.model.geometry)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            yield evaluator.score(swapped_in_window(prompts, stride), {CLEAN: ()})

    return evaluator.job(Measurement, [CLEAN], rows, {"swapped": "within the window"}, check=None)


def swapped_in_window(prompts: Prompts, stride: int) -> Prompts:
    at, rows, tokens = prompts.value_position, np.arange(len(prompts)), prompts.tokens.copy()
    other = np.where(at % stride + _RECORD < stride, at + _RECORD, at - _RECORD)
    tokens[rows, at], tokens[rows, other] = prompts.tokens[rows, other], prompts.gold
    return replace(prompts, tokens=tokens)


def lead(profile: Measurement, swapped: Measurement) -> Array:
    """The 95% interval of how much rarer the answer is after the swap, on the same examples."""
    old = swapped._table(CLEAN, "correct")
    right = profile._table(CLEAN, "correct")[: len(old)]
    return interval(bootstrap_means((right - old).mean(axis=1)))


def recalls(profile: Measurement, swapped: Measurement) -> bool:
    return bool(lead(profile, swapped)[0] >= LEAST_LEAD)
