"""One model under each of several interventions, on the same prompts.

Rows go through sweeps together. All that bring no scheme share one, and so do all budgets of one
scheme. The dense model is such a scheme with every chunk kept. A press acts inside the prompt's
pass, so it shares none.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from interp.errors import InterpError
from interp.experiments.compare.each.result import Alternatives
from interp.hooks.edits.base import GeometryEdit, Intervention
from interp.hooks.edits.chunkkv import ChunkKV
from interp.hooks.edits.press import Press
from interp.hooks.edits.quest import Quest
from interp.hooks.edits.schemes import Scheme
from interp.hooks.edits.selection import KeepAll, SetBudget, indexer_layers
from interp.hooks.engine.variants import Variant, first_layer
from interp.hooks.model.hooked import HookedModel
from interp.kernels.geometry import Geometry
from interp.runner import schemes
from interp.runner.cost import Cost
from interp.runner.described import subject_of
from interp.runner.interventions import as_intervention
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator, needs_whole_passes

_LONGEST_NAME = 200


@dataclass(frozen=True)
class _Row:
    """``copies`` of a prompt are averaged. A moving grid gives the same again after ``cycle``."""

    condition: str
    interventions: Variant = ()
    copies: int = 1
    cycle: int = 1

    @property
    def scheme(self) -> Scheme | None:
        return next((x for x in self.interventions if isinstance(x, Scheme)), None)


@dataclass(frozen=True)
class _Sweep:
    """Rows that share passes, each with its edits beyond what is in force ``under`` them all."""

    under: Variant = ()
    members: list[tuple[_Row, Variant]] = field(default_factory=list)
    whole: bool = False


@dataclass(frozen=True)
class _SetRatio(GeometryEdit):
    ratio: float

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        layers = indexer_layers(model)
        return {i: replace(model.geometry[i], topk=0, ratio=self.ratio) for i in layers}


def each_job(
    each: Sequence[Sequence[Any]], average: Sequence[int], evaluator: LocalEvaluator
) -> Job:
    """The model as it is, under ``each`` list of interventions, and with each ``average``."""
    # Rows may differ in their grids, so none says how a fact meets its own.
    evaluator = replace(evaluator, scoring=replace(evaluator.scoring, shares_grid=False))
    task, given = evaluator.task, [([], 1), *(([*map(as_intervention, x)], 1) for x in each)]
    task.moved_on(np.zeros((1, task.length), int), max(average, default=1) - 1)  # Or refuse.
    rows, about = [], []
    for number, (interventions, copies) in enumerate(given + [([], k) for k in average]):
        name = _joined([*map(_name, interventions)]) if copies == 1 else f"average {copies}"
        with _blamed(name), evaluator.under(*interventions) as own:
            rows.append(_Row(str(number), interventions, copies, subject_of(own.model).chunk or 1))
            if not evaluator.output.dry_run:
                own.budget.require_one_prompt(task.length)
            notes = schemes.scheme_notes(own.model, task, evaluator.scoring.judged)
            about.append(
                {
                    "name": name,
                    "label": _joined([*map(label_of, interventions)]) or name,
                    "cache_per_token": schemes.cache_per_token(own.model, task),
                    "passes": copies,
                    "notes": [note for note in notes if note not in evaluator.notes],
                }
            )
    sweeps, conditions = _sweeps(rows, evaluator), [row.condition for row in rows]
    settings = {"each": [[x.describe() for x in edits] for edits, _ in given[1:]]}
    job = evaluator.job(
        Alternatives,
        conditions,
        lambda examples: (x for sweep in sweeps for x in _scored(sweep, evaluator, examples)),
        settings | ({"averages": list(average)} if average else {}),
        about={"rows": about},
        check=None,
    )
    return replace(
        job, cost=lambda shards: reduce(Cost.then, (_cost(x, evaluator, shards) for x in sweeps))
    )


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    try:
        yield
    except InterpError as error:
        raise InterpError(f"{name}: {error}" if name else str(error)) from None


def _sweeps(rows: Sequence[_Row], evaluator: LocalEvaluator) -> list[_Sweep]:
    apart, plain, by_scheme = list[_Sweep](), _Sweep(), dict[object, _Sweep]()
    for row in rows:
        scheme = row.scheme
        if not all(type(x).__module__.startswith("interp.") for x in row.interventions):
            # A user's class is first tried on its own, as in any run.
            with evaluator.under(*row.interventions) as own:
                whole = needs_whole_passes(own.budget, own.task)
            apart.append(_Sweep(row.interventions, [(row, ())], whole))
        elif isinstance(scheme, ChunkKV | Quest):
            rule = type(scheme), *{**vars(scheme), "keep": None, "ratio": None}.items()
            budget = SetBudget(scheme.keep) if scheme.keep else _SetRatio(vars(scheme)["ratio"])
            edits = [budget, *(x for x in row.interventions if x is not scheme)]
            by_scheme.setdefault(rule, _Sweep([scheme])).members.append((row, edits))
        elif scheme is not None or row.copies > 1:
            apart.append(_Sweep(row.interventions, [(row, ())]))
        else:
            plain.members.append((row, row.interventions))
    if by_scheme and len(plain.members) == 1:
        next(iter(by_scheme.values())).members.append((rows[0], [KeepAll()]))
        return [*by_scheme.values(), *apart]
    return [plain, *by_scheme.values(), *apart]


def _scored(sweep: _Sweep, evaluator: LocalEvaluator, examples: range) -> Iterator[pd.DataFrame]:
    first = sweep.members[0][0]
    with evaluator.under(*sweep.under, whole=sweep.whole) as own:
        if first.copies > 1:
            for table in own.recall(examples, first.copies):
                yield table.assign(condition=first.condition)
            return
        for group in own.sharing(examples):
            offset = group[0].offset[0]
            if new := {row.condition: x for row, x in sweep.members if offset < row.cycle}:
                for table in own.score_together([(prompts, new) for prompts in group]):
                    yield _repeated(table, sweep, own.task.modulus) if own.moves_grid else table


def _repeated(table: pd.DataFrame, sweep: _Sweep, modulus: int) -> pd.DataFrame:
    """With each row again wherever its grid comes round."""
    return pd.concat(
        part.assign(phase=(part.phase + later) % modulus, offset=part.offset + later)
        for row, _ in sweep.members
        if len(part := table[table.condition == row.condition])
        for later in range(0, modulus, row.cycle)
    )


def _cost(sweep: _Sweep, evaluator: LocalEvaluator, shards: Sequence[range]) -> Cost:
    task, passes = evaluator.task, float(sweep.members[0][0].copies)
    with evaluator.under(*sweep.under, whole=sweep.whole) as own:
        model, rest = own.model, 0.0
        if model.scheme is not None:
            rest = schemes.share_after_cut(model, task, own.scoring.judged)
        for row, edits in sweep.members:
            work = rest
            if edits and not (rest and all(isinstance(x, GeometryEdit) for x in edits)):
                reach = max(x.reach or math.inf for x in edits)
                work += own.passes([first_layer(model, edits)], int(min(reach, task.length))) - 1
            # The evaluator counts what follows the cut at every offset of a moving grid.
            passes += work * row.cycle / task.modulus - rest if own.moves_grid else work
        names = [row.condition for row, _ in sweep.members]
        # With these in force, its trial run must not apply them again.
        rows = partial(_scored, replace(sweep, under=()), own)
        return own.job(Alternatives, names, rows, passes=passes).cost(shards)


def _joined(names: Sequence[str]) -> str:
    return f"[{', '.join(names)}]" if len(names) > 1 else "".join(names)


def _name(intervention: Intervention) -> str:
    """Its ``repr``, unless that is an address or a tensor's numbers."""
    text = repr(intervention)
    is_unfit = " at 0x" in text or "tensor(" in text or len(text) > _LONGEST_NAME
    return intervention.describe() if is_unfit else text


def label_of(intervention: Intervention) -> str:
    """For people: without the fields that have their defaults."""
    if isinstance(intervention, Press):
        return repr(intervention)
    if not is_dataclass(intervention) or intervention.describe() != repr(intervention):
        return _name(intervention)
    values = ((x, getattr(intervention, x.name)) for x in fields(intervention))
    shown = (f"{x.name}={v!r}" for x, v in values if x.default is MISSING or v != x.default)
    return f"{type(intervention).__name__}({', '.join(shown)})"
