"""The gate-shift experiment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from interp.common.heads import Head, parse_places
from interp.common.options import takes
from interp.experiments.cycle.gate.job import most_moved
from interp.experiments.cycle.heads.result import HeadCycling
from interp.experiments.cycle.options import CycleOptions, Shifts
from interp.experiments.cycle.result import Cycling, shift_name
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.gates import CycleGates, RollGateWeights, gates_of, payload_sites
from interp.hooks.edits.grid import ShiftWindows, grid_layers
from interp.hooks.engine.variants import Variant, first_layer
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.results.base import CLEAN
from interp.results.manifest import Sample
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run

_FARTHEST = 3


@takes(CycleOptions)
def cycle_gates(options: CycleOptions) -> Cycling | HeadCycling:
    """Move the gates' slot preferences or the windows, and see whether the profile moves too."""
    return run(options.parsed(), partial(_job, options.part(Shifts)))


def _job(options: Shifts, evaluator: LocalEvaluator) -> Job:
    model, where = evaluator.model, "all" if options.where == ("all",) else options.where
    with model.intervene(_shift(options, 1, where)):  # Or refuse, before anything is written.
        pass
    movable = _movable(options, model)
    places = parse_places(where) or movable
    chosen = [head for head in movable if head in places or Head(head.layer) in places]
    if options.each_head:
        edits = {
            f"{head} {shift_name(shift)}": [_shift(options, shift, str(head))]
            for head in chosen
            for shift in options.shifts or [1]
        }
    else:
        shifts = options.shifts or _usual_shifts(model, movable)
        edits = {shift_name(shift): [_shift(options, shift, where)] for shift in shifts}

    settings = options.model_dump(mode="json", include={"where", "branch", "roll_weights"})
    settings |= options.model_dump(include={"payload", "windows"}, exclude_defaults=True)
    about: dict[str, Any] = {
        "moves_all": chosen == movable,
        "leaves_payload": _leaves_payload(options, model, chosen),
    }
    if options.windows:
        about["layers"] = [*_shift(options, 1, where).layer_geometries(model)]
    passes = evaluator.passes([first_layer(model, variant) for variant in edits.values()], None)
    conditions: dict[str, Variant] = {CLEAN: (), **edits}
    job = evaluator.job(
        HeadCycling if options.each_head else Cycling,
        [*conditions],
        partial(evaluator.rows, conditions),
        settings,
        passes,
        forking=passes,
        about=about,
    )

    def with_gate(rows: pd.DataFrame) -> Sample | None:
        sample = job.sample(rows)
        return sample and sample.model_copy(update={"gate": most_moved(evaluator, conditions)})

    return job if options.windows else replace(job, sample=with_gate)


def _shift(options: Shifts, shift: int, where: str | Sequence[str]) -> Intervention:
    if options.windows:
        return ShiftWindows(shift, where=where)
    if options.roll_weights:
        return RollGateWeights(shift, where=where, branch=options.branch)
    return CycleGates(shift, where=where, branch=options.branch, payload=options.payload)


def _movable(options: Shifts, model: HookedModel) -> list[Head]:
    """The KV heads that this kind of shift can move."""
    if options.windows:
        layers = grid_layers(model)
    else:
        layers = sorted({*map(layer_of, _shift(options, 1, "all").edits(model))})
    return [Head(layer, head) for layer in layers for head in range(model.cfg.n_kv_heads)]


def _usual_shifts(model: HookedModel, heads: Sequence[Head]) -> list[int]:
    stride = min(model.geometry[head.layer].stride for head in heads)
    return [s for s in range(-_FARTHEST, _FARTHEST + 1) if s and -stride < 2 * s <= stride] or [1]


def _leaves_payload(options: Shifts, model: HookedModel, heads: Sequence[Head]) -> bool:
    """Whether cycling with the payload would be another intervention than this one."""
    if options.windows or options.roll_weights or options.payload:
        return False
    layers = {head.layer for head in heads}
    return any(payload_sites(model, gate) for gate in gates_of(model) if gate.layer in layers)
