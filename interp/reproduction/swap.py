"""The swap test, which tells recall from guessing among the values of the right window."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from interp.options.shared import RunOptions
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer
from interp.stats.resampling import Array, bootstrap_means, interval
from interp.tasks.prompts import Prompts

# The family's records are a key and a value, back to back.
_RECORD = 2
LEAST_LEAD = 0.03


@experiment(RunOptions)
def measure_swapped(options: RunOptions) -> Experiment[Measurement]:
    """How often the old value is given, once it has changed places with another in its window."""
    return Experiment(options, _job, controls=False)


def _job(options: RunOptions, scorer: LocalScorer) -> Job:
    stride = max(layer.stride for layer in scorer.model.geometry)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in scorer.batches(examples):
            yield scorer.score(swapped_in_window(prompts, stride), {CLEAN: ()})

    return Job(Measurement, [CLEAN], rows, {"swapped": "within the window"})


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
