"""Accuracy by phase."""

from functools import partial

import numpy as np

from interp.experiments.measure.options import MeasureOptions
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.task_scorer import TaskScorer


@experiment(MeasureOptions)
def measure_phases(options: MeasureOptions) -> Experiment[Measurement]:
    """Ask each example at every phase, and test whether the phase matters."""
    return Experiment(options, measure_job)


def measure_job(options: MeasureOptions, scorer: TaskScorer) -> Job:
    copies = options.average
    scorer.task.moved_on(np.zeros((1, scorer.task.length), int), copies - 1)  # Or refuse.
    settings = {"average": copies} if copies > 1 else {}
    if options.max_tokens is not None:
        settings["max_tokens"] = options.max_tokens
    return Job(Measurement, [CLEAN], partial(scorer.recall, copies=copies), settings, copies)
