"""Moving heads that can be spared onto the phases that no head covers, with no training."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from interp.common.heads import parse_heads
from interp.common.limits import MAX_SEED
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate.job import ablate_heads
from interp.experiments.gates.job import analyse_gates
from interp.experiments.measure.job import measure_job
from interp.experiments.measure.options import MeasureOptions
from interp.experiments.rebalance.options import RebalanceOptions
from interp.experiments.rebalance.result import MOVED, Rebalancing
from interp.hooks.edits.gates import CycleGates, gates_of
from interp.hooks.model.hooked import HookedModel
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer
from interp.stats.resampling import Array
from interp.tasks.options import SuiteOptions

_HEADS_TRIED = 4
# A phase this far below the best is weak, and a move must add this much accuracy in all.
_WEAK, _GAIN = 0.1, 0.25


@experiment(RebalanceOptions)
def rebalance_heads(options: RebalanceOptions) -> Experiment[Rebalancing]:
    """Cycle the gates of single heads onto weak phases, and test the moves on other examples.

    For each weak phase, the heads that hold a phase most firmly and whose knockout costs least are
    tried, and the best move is kept if it raises the mean.
    The result's ``interventions`` apply the moves.
    """
    return Experiment(options, _job)


def _job(options: RebalanceOptions, scorer: LocalScorer) -> Job:
    if scorer.task.items:
        raise InterpError(
            "moves are chosen on separate examples, so this needs a needle suite or text"
        )
    CycleGates(1).edits(scorer.model)  # Or refuse.
    count = options.trial_examples
    moves: Any = scorer.saved and scorer.saved.identity.settings.get("moves")
    # At most: the gates, the knockouts, and some moves for each phase.
    search = count * (2 + _HEADS_TRIED * scorer.task.modulus) if moves is None else 0
    if moves is None:
        moves = [] if options.dry_run else _search(options, scorer.model)
    settings = {"moves": moves, "trial_examples": count}

    def job(scorer: LocalScorer) -> Job:
        rows = partial(scorer.rows, {CLEAN: (), MOVED: _cycles(moves)})
        return Job(Rebalancing, [CLEAN, MOVED], rows, settings, 2, search, control=job)

    return job(scorer)


def _search(options: RebalanceOptions, model: HookedModel) -> list[dict]:
    shared = (
        *SuiteOptions.model_fields,
        "wording",
        "text",
        "distance",
        "quantise",
        "memory",
        "progress",
    )
    trial = {name: value for name, value in options.given().items() if name in shared}
    trial |= options.task_spec.as_options() | {
        "seed": (options.seed + 1) % (MAX_SEED + 1),
        "examples": options.trial_examples,
        "split": "calibration",
    }
    rings = {gate.layer: gate.geometry for gate in gates_of(model) if gate.geometry.cycle}
    gates = analyse_gates(model, knockouts=False, **trial)
    held = {head: pairs for head, pairs in gates.coverage.items() if _layer(head) in rings}
    knockouts = ablate_heads(model, held, unit="kv", **trial)
    accuracy = knockouts.clean.accuracy
    moves: list[dict] = []
    # A head that costs nothing may be redundant or dead. Only the first holds a phase firmly.
    spare = sorted(
        (head for head, pairs in held.items() if pairs.max() > 2 * pairs.mean()),
        key=lambda head: -held[head].max() - knockouts.change[head].sum(),
    )
    weak = [int(p) for p in accuracy.argsort() if accuracy[p] < accuracy.max() - _WEAK]
    with progress_bar("search", len(weak), "phases", options.progress) as bar:
        for phase in weak:
            tries: list[dict] = []
            for head in spare:
                geometry, source = rings[_layer(head)], int(held[head].argmax())
                slots = [(p - geometry.phase(0)) % geometry.stride for p in (source, phase)]
                # From the last slot, a key's value is in the next window.
                if slots[0] != slots[1] and slots[1] < geometry.window - 1:
                    shift = slots[1] - slots[0]
                    tries.append({"head": head, "from": source, "to": phase, "shift": shift})
            scored = [
                (_accuracy(model, trial, [*moves, move]), move) for move in tries[:_HEADS_TRIED]
            ]
            best = max(scored, key=lambda pair: pair[0].sum(), default=None)
            if best is not None and best[0].sum() >= accuracy.sum() + _GAIN:
                accuracy = best[0]
                moves.append(best[1])
                spare.remove(best[1]["head"])
            bar.update()
    return moves


def _accuracy(model: HookedModel, trial: dict[str, Any], moves: Sequence[dict]) -> Array:
    options = MeasureOptions.of(model, **trial | {"progress": False})
    with model.intervene(*_cycles(moves)):
        return Experiment[Measurement](options, measure_job, controls=False).run().accuracy


def _cycles(moves: Sequence[dict]) -> list[CycleGates]:
    return [CycleGates(move["shift"], where=move["head"]) for move in moves]


def _layer(head: str) -> int:
    return parse_heads(head)[0].layer
