"""Further prompts that check a result, and are run once its own rows are whole.

A fixed query ties a key's phase to its distance, so a ripple in distance looks like a period. So a
period that is found must show again with the query's phase varied. Copies in text get a floor.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from interp.results.base import Result
from interp.results.manifest import FLOOR, VARIED, Manifest
from interp.runner.job import Job, MakeJob
from interp.stats.haystacks import FEWEST_HAYSTACKS
from interp.stats.period import shared_period

# From a control's name and a number of examples to its result.
RunControl = Callable[[str, int], Result]

# A first look at this many examples settles a period that is beyond doubt.
_FIRST_LOOK, _BEYOND_DOUBT = 32, 0.001


def has_floor(manifest: Manifest) -> bool:
    return manifest.identity.experiment == "measure" and manifest.task_kind == "text"


def control_job(start: Callable[[MakeJob], Job], of: Job, name: str, examples: int) -> Job:
    assert of.check is not None
    with _failing():
        job = start(partial(_on_other_prompts, of.check, name, examples))

    def compute(runs: Sequence[range]) -> Iterator[tuple[range, pd.DataFrame]]:
        with _failing():
            yield from job.compute(runs)

    return replace(job, compute=compute)


def _on_other_prompts(make: MakeJob, name: str, examples: int, evaluator: Any) -> Job:
    task = evaluator.task.without_sources() if name == FLOOR else evaluator.task.with_query_varied()
    return make(replace(evaluator, task=task, examples=examples))


class _ControlFailed(Exception):
    """Its cause is why a control's prompts could not be run."""


@contextmanager
def _failing() -> Iterator[None]:
    """A control's prompts are not those that the user chose, and may not suit their code."""
    try:
        yield
    except Exception as error:
        raise _ControlFailed from error


def with_controls(result: Result, run: RunControl) -> Result:
    """If a control fails, the finished result stands without it, and says so."""
    try:
        return _with_controls(result, run)
    except _ControlFailed as failure:
        cause = type(failure.__cause__).__name__
        warnings.warn(f"the further prompts failed ({cause}: {failure.__cause__})", stacklevel=2)
        about = result.manifest.about | {"failed_check": cause}
        return type(result)(result.manifest.model_copy(update={"about": about}), result.rows)


def _with_controls(result: Result, run: RunControl) -> Result:
    manifest, parts, periods = result.manifest, {}, {}
    if has_floor(manifest):
        parts[FLOOR] = run(FLOOR, manifest.examples)
    stated = result.periods() if manifest.fixes_query else {}
    if found := {name: x.period for name, x in stated.items() if x.period is not None}:
        for examples in _looks(manifest):
            parts[VARIED] = varied = run(VARIED, examples)
            profiles = {name: x for name, x in varied.periods().items() if name in found}
            periods = {x: shared_period(found[x], profiles[x].period) for x in profiles}
            if periods == found and max(x.p_value for x in profiles.values()) <= _BEYOND_DOUBT:
                break
    if not parts:
        return result
    changes = {"parts": (*manifest.parts, *parts), "periods": periods}
    checked = type(result)(manifest.model_copy(update=changes), result.rows)
    checked.parts = parts
    return checked


def _looks(manifest: Manifest) -> list[int]:
    """Numbers of examples that put the query at every phase equally often. Where the result
    speaks of other haystacks, so does each look."""
    enough = sum([*Counter(manifest.haystacks).values()][:FEWEST_HAYSTACKS])
    counts = min(max(_FIRST_LOOK, enough), manifest.examples), manifest.examples
    return sorted({-(-count // manifest.modulus) * manifest.modulus for count in counts})
