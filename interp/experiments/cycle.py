"""The gate-shift experiment."""

from functools import partial

from interp.hooks.gates import CycleGates, RollGateWeights, gates_of
from interp.options.cycle import CycleOptions
from interp.results.base import CLEAN
from interp.results.cycle import Cycling, shift_name
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer

_FARTHEST = 3


@experiment(CycleOptions)
def cycle_gates(options: CycleOptions) -> Experiment[Cycling]:
    """Move the gates' slot preferences, and see whether the profile moves with them."""
    return Experiment(options, _job)


def _job(options: CycleOptions, scorer: LocalScorer) -> Job:
    stride = min(gate.geometry.stride for gate in gates_of(scorer.model))
    usual = [s for s in range(-_FARTHEST, _FARTHEST + 1) if s and -stride < 2 * s <= stride] or [1]
    kind = RollGateWeights if options.roll_weights else CycleGates
    place = "all" if options.where == ("all",) else options.where
    edits = {
        shift_name(s): [kind(s, where=place, branch=options.branch)]
        for s in options.shifts or usual
    }
    for (edit,) in edits.values():
        edit.edits(scorer.model)  # Refuse now, before anything is written.

    rows = partial(scorer.rows, {CLEAN: (), **edits})
    settings = options.model_dump(mode="json", include={"where", "branch", "roll_weights"})
    return Job(Cycling, [CLEAN, *edits], rows, settings, 1 + len(edits))
