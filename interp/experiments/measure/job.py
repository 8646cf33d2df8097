"""Accuracy by phase."""

from functools import partial

import numpy as np

from interp.common.options import takes
from interp.experiments.measure.options import MeasureOptions
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.evaluator import Evaluator
from interp.runner.job import Job
from interp.runner.loop import run


@takes(MeasureOptions)
def measure_phases(options: MeasureOptions) -> Measurement:
    """Ask each example at every phase, and test whether the phase matters."""
    return run(options.parsed(), partial(measure_job, options.average, options.max_tokens))


def measure_job(copies: int, max_tokens: int | None, evaluator: Evaluator) -> Job:
    evaluator.task.moved_on(np.zeros((1, evaluator.task.length), int), copies - 1)  # Or refuse.
    settings = {"average": copies} if copies > 1 else {}
    if max_tokens is not None:
        settings["max_tokens"] = max_tokens
    rows, check = partial(evaluator.recall, copies=copies), partial(measure_job, copies, max_tokens)
    return evaluator.job(Measurement, [CLEAN], rows, settings, copies, check=check)
