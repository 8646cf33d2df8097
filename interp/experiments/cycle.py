"""The gate-shift experiment."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Unpack

import pandas as pd

from interp.hooks.gates import CycleGates, RollGateWeights, gates_of
from interp.options.cycle import Branch, ShiftOptions
from interp.options.shared import Options
from interp.results.base import CLEAN
from interp.results.cycle import Cycling, shift_name
from interp.runner.job import Job, Model
from interp.runner.launch import launch
from interp.runner.local import Run

_FARTHEST = 3


def cycle_gates(
    model: Model = None,
    shifts: int | Iterable[int] | None = None,
    *,
    where: str | Iterable[str] = "all",
    branch: Branch = "both",
    roll_weights: bool = False,
    **options: Unpack[Options],
) -> Cycling:
    """Move the gates' slot preferences, and see whether the profile moves with them.

    Args:
        model: A hooked model, or anything that ``interp.load`` takes.
        shifts: Slots to move by. By default ±1, ±2 and ±3, as far as they differ at the stride.
        where: ``"all"``, or layers and KV heads such as ``["L4", "L12H3"]``.
        branch: Which gates there; see ``interp.CycleGates``.
        roll_weights: Apply ``interp.RollGateWeights`` in place of cycling.
        **options: As for ``measure_phases``.
    """
    given = {
        "shifts": (shifts,) if isinstance(shifts, int) else shifts,
        "where": (where,) if isinstance(where, str) else where,
    }
    asked = ShiftOptions.parse({**given, "branch": branch, "roll_weights": roll_weights}, "")
    return launch(Cycling, model, options, partial(_plan, asked))


def _plan(asked: ShiftOptions, run: Run) -> Job:
    stride = min(gate.geometry.stride for gate in gates_of(run.model))
    usual = [s for s in range(-_FARTHEST, _FARTHEST + 1) if s and -stride < 2 * s <= stride] or [1]
    kind = RollGateWeights if asked.roll_weights else CycleGates
    place = "all" if asked.where == ("all",) else asked.where
    edits = {
        shift_name(s): [kind(s, where=place, branch=asked.branch)] for s in asked.shifts or usual
    }
    for (edit,) in edits.values():
        edit.edits(run.model)  # Refuse now, before anything is written.

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in run.batches(examples):
            yield run.score(prompts, {CLEAN: (), **edits})

    settings = asked.model_dump(mode="json", exclude={"shifts"})
    return Job(Cycling, [CLEAN, *edits], rows, settings, 1 + len(edits))
