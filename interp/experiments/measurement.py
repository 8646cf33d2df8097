"""Accuracy by phase."""

from collections.abc import Iterator
from typing import Unpack

import pandas as pd

from interp.experiments.run import Model, Run
from interp.experiments.scoring import score
from interp.options import Options
from interp.results.base import CLEAN
from interp.results.measurement import Measurement


def measure_phases(model: Model = None, **options: Unpack[Options]) -> Measurement:
    """Ask each example at every phase, and test whether the phase matters.

    Args:
        model: A hooked model, or anything that ``interp.load`` takes.
        **options: ``task``, ``examples``, ``length``, ``modulus``, ``records``, ``padding``,
            ``metric``, ``seed``, ``quantise``, ``device``, ``offload``, ``out`` and ``progress``,
            as for the commands.
    """
    run = Run(model, options)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in run.batches(examples):
            yield score(run.model, prompts, run.task, {CLEAN: ()})

    return run.execute(Measurement, [CLEAN], rows)
