"""Accuracy by phase."""

from functools import partial
from typing import Unpack

from interp.common.limits import MAX_MODULUS
from interp.errors import InterpError
from interp.options.shared import Options
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.job import Job, Model, Scorer
from interp.runner.launch import launch


def measure_phases(
    model: Model = None, *, average: int = 1, **options: Unpack[Options]
) -> Measurement:
    """Ask each example at every phase, and test whether the phase matters.

    Args:
        model: A hooked model, anything that ``interp.load`` takes, or a server's URL.
        average: Average the next token's probabilities over this many copies of each prompt, each
            shifted by one more token. Each copy costs a pass.
        **options: The commands' shared options, with ``_`` for ``-``, such as ``task``,
            ``examples``, ``modulus``, ``seed``, ``device`` and ``out``; and ``progress``.
    """
    if not isinstance(average, int) or not 1 <= average <= MAX_MODULUS:
        raise InterpError(f"average is {average!r}: give a number of copies, 1-{MAX_MODULUS}")
    return launch(Measurement, model, options, partial(_plan, average), hooks=False)


def _plan(copies: int, scorer: Scorer) -> Job:
    if copies > 1 and scorer.task.size is not None:
        raise InterpError("average is for needle suites; interp.audit gives a file's every shift")
    settings = {"average": copies} if copies > 1 else {}
    return Job(Measurement, [CLEAN], partial(scorer.recall, copies=copies), settings, copies)
