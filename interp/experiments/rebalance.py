"""Moving heads that can be spared onto the phases that no head covers, with no training."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd

from interp.common.heads import parse_heads
from interp.common.limits import MAX_EXAMPLES, MAX_SEED
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate import knockout_job
from interp.experiments.gates import gates_job
from interp.hooks.gates import CycleGates, gates_of
from interp.options.ablate import KnockoutOptions
from interp.options.shared import Options
from interp.results.ablate import Ablation
from interp.results.base import CLEAN, Result
from interp.results.gates import Gates
from interp.results.rebalance import MOVED, Rebalancing
from interp.runner.job import Job, Model
from interp.runner.launch import launch
from interp.runner.local import Run
from interp.stats.resampling import Array

_HEADS_TRIED = 4
# A phase this far below the best is weak, and a move must add this much accuracy in all.
_WEAK, _GAIN = 0.1, 0.25


def rebalance_heads(
    model: Model = None, *, trial_examples: int = 64, **options: Unpack[Options]
) -> Rebalancing:
    """Cycle the gates of single heads onto weak phases, and test the moves on other examples.

    For each weak phase, the heads that hold a phase most firmly and whose knockout costs least are
    tried, and the best move is kept if it raises the mean.
    The result's ``interventions`` apply the moves.

    Args:
        model: A hooked model, or anything that ``interp.load`` takes.
        trial_examples: Examples per phase on which the moves are chosen.
        **options: As for ``measure_phases``.
    """
    if not 1 <= trial_examples <= MAX_EXAMPLES:
        raise InterpError(f"trial_examples is {trial_examples}: give 1-{MAX_EXAMPLES:,}")
    if options.get("ray"):
        raise InterpError("the search for moves goes step by step, so it does not run on Ray")
    return launch(Rebalancing, model, options, partial(_plan, trial_examples))


def _plan(count: int, run: Run) -> Job:
    if run.task.size is not None:
        raise InterpError("moves are chosen on separate examples, so this needs a needle suite")
    CycleGates(1).edits(run.model)  # Or refuse.
    other = {"seed": (run.options.seed + 1) % (MAX_SEED + 1), "examples": count}
    moves = _search(Run(run.model, run.options.placed(**other, metric="accuracy")))

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in run.batches(examples):
            yield run.score(prompts, {CLEAN: (), MOVED: _cycles(moves)})

    return Job(Rebalancing, [CLEAN, MOVED], rows, {"moves": moves, "trial_examples": count}, 2)


def _search(trial: Run) -> list[dict]:
    rings = {gate.layer: gate.geometry for gate in gates_of(trial.model) if gate.geometry.cycle}
    gates = _whole(trial, gates_job(trial))
    assert isinstance(gates, Gates)
    held = {head: pairs for head, pairs in gates.coverage.items() if _layer(head) in rings}
    asked = KnockoutOptions(heads=tuple(held), unit="kv")
    knockouts = _whole(trial, knockout_job(Ablation, asked, trial))
    assert isinstance(knockouts, Ablation)
    accuracy = knockouts.clean.accuracy
    moves: list[dict] = []
    # A head that costs nothing may be redundant or dead. Only the first holds a phase firmly.
    spare = sorted(
        (head for head, pairs in held.items() if pairs.max() > 2 * pairs.mean()),
        key=lambda head: -held[head].max() - knockouts.change[head].sum(),
    )
    weak = [int(p) for p in accuracy.argsort() if accuracy[p] < accuracy.max() - _WEAK]
    with progress_bar("search", len(weak), "phases", trial.options.progress) as bar:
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


def _whole(run: Run, job: Job) -> Result:
    return job.kind.compute(
        run.manifest(job), partial(run.compute, job), None, run.options.progress
    )


def _accuracy(run: Run, moves: Sequence[dict]) -> Array:
    with run.in_force():
        batches = run.batches(range(run.examples))
        rows = pd.concat(run.score(prompts, {MOVED: _cycles(moves)}) for prompts in batches)
    return np.asarray(rows.groupby("phase").correct.mean())


def _cycles(moves: Sequence[dict]) -> list[CycleGates]:
    return [CycleGates(move["shift"], where=move["head"]) for move in moves]


def _layer(head: str) -> int:
    return parse_heads(head)[0].layer
