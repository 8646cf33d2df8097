"""Moving heads that can be spared onto the phases that no head covers, with no training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from interp.common.heads import parse_heads
from interp.common.limits import MAX_SEED
from interp.common.options import takes
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate.job import knockout_job
from interp.experiments.ablate.options import Knockouts
from interp.experiments.gates.job import gates_job
from interp.experiments.rebalance.options import RebalanceOptions
from interp.experiments.rebalance.result import MOVED, Rebalancing
from interp.hooks.edits.gates import CycleGates, gates_of
from interp.options.values import Output, Scoring
from interp.results.base import CLEAN
from interp.runner.evaluator import clean_job
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import result_of, run
from interp.stats.resampling import Array

_HEADS_TRIED = 4
# A phase this far below the best is weak, and a move must add this much accuracy in all.
_WEAK, _GAIN = 0.1, 0.25


@takes(RebalanceOptions)
def rebalance_heads(options: RebalanceOptions) -> Rebalancing:
    """Cycle the gates of single heads onto weak phases, and test the moves on other examples.

    For each weak phase, the heads that hold a phase most firmly and whose knockout costs least are
    tried, and the best move is kept if it raises the mean.
    The result's ``interventions`` apply the moves.
    """
    return run(options.parsed(), partial(_job, options.trial_examples))


def _job(count: int, evaluator: LocalEvaluator) -> Job:
    if evaluator.task.items:
        raise InterpError(
            "moves are chosen on separate examples, so this needs a needle suite or text"
        )
    CycleGates(1).edits(evaluator.model)  # Or refuse.
    if all(gate.branch == "indexer" for gate in gates_of(evaluator.model)):
        raise InterpError(
            f"{evaluator.model.cfg.name} pools only index keys, so no head has a gate of its own "
            "to move: cycling moves the indexer's"
        )
    moves: Any = evaluator.saved and evaluator.saved.identity.settings.get("moves")
    # At most: the gates, the knockouts, and some moves for each phase.
    search = count * (2 + _HEADS_TRIED * evaluator.task.modulus) if moves is None else 0
    if moves is None:
        moves = [] if evaluator.output.dry_run else _search(count, evaluator)
    return _moved_job(moves, count, search, evaluator)


def _moved_job(moves: list[dict], count: int, search: int, evaluator: LocalEvaluator) -> Job:
    rows = partial(evaluator.rows, {CLEAN: (), MOVED: _cycles(moves)})
    settings, check = (
        {"moves": moves, "trial_examples": count},
        partial(_moved_job, moves, count, 0),
    )
    return evaluator.job(
        Rebalancing, [CLEAN, MOVED], rows, settings, 2, search, forking=2, check=check
    )


def _search(count: int, evaluator: LocalEvaluator) -> list[dict]:
    model, spec = evaluator.model, evaluator.spec
    suite = {**spec.suite, "seed": (spec.seed + 1) % (MAX_SEED + 1)}
    trial = evaluator.asking(replace(spec, suite=suite, examples=count, split="calibration"))
    trial = replace(trial, scoring=Scoring())
    rings = {gate.layer: gate.geometry for gate in gates_of(model) if gate.geometry.cycle}
    gates: Any = result_of(gates_job(trial), trial.output)
    held = {head: pairs for head, pairs in gates.coverage.items() if _layer(head) in rings}
    each_head = Knockouts.parse({"heads": tuple(held), "unit": "kv"}, "")
    knockouts: Any = result_of(knockout_job(each_head, trial), trial.output)
    accuracy = knockouts.clean.accuracy
    moves: list[dict] = []
    # A head that costs nothing may be redundant or dead. Only the first holds a phase firmly.
    spare = sorted(
        (head for head, pairs in held.items() if pairs.max() > 2 * pairs.mean()),
        key=lambda head: -held[head].max() - knockouts.change[head].sum(),
    )
    weak = [int(p) for p in accuracy.argsort() if accuracy[p] < accuracy.max() - _WEAK]
    with progress_bar("search", len(weak), "phases", trial.output.progress) as bar:
        for phase in weak:
            tries: list[dict] = []
            for head in spare:
                geometry, source = rings[_layer(head)], int(held[head].argmax())
                slots = [(p - geometry.phase(0)) % geometry.stride for p in (source, phase)]
                # From the last slot, a key's value is in the next window.
                if slots[0] != slots[1] and slots[1] < geometry.window - 1:
                    shift = slots[1] - slots[0]
                    tries.append({"head": head, "from": source, "to": phase, "shift": shift})
            scored = [(_accuracy(trial, [*moves, move]), move) for move in tries[:_HEADS_TRIED]]
            best = max(scored, key=lambda pair: pair[0].sum(), default=None)
            if best is not None and best[0].sum() >= accuracy.sum() + _GAIN:
                accuracy = best[0]
                moves.append(best[1])
                spare.remove(best[1]["head"])
            bar.update()
    return moves


def _accuracy(trial: LocalEvaluator, moves: Sequence[dict]) -> Array:
    with trial.model.intervene(*_cycles(moves)):
        measured: Any = result_of(clean_job(trial), Output(progress=False))
    return measured.accuracy


def _cycles(moves: Sequence[dict]) -> list[CycleGates]:
    return [CycleGates(move["shift"], where=move["head"]) for move in moves]


def _layer(head: str) -> int:
    return parse_heads(head)[0].layer
