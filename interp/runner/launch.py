"""The one way in which an experiment runs: in this process, on Ray, or only as an estimate.

An experiment is a *plan*: a function from a scorer to a job. Plans can be pickled, so each worker
makes its own job from its own copy of the model. This imports no torch.
"""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar, cast

import pandas as pd

from interp.checkpoints.locate import DEFAULT, is_server, locate
from interp.common.files import pack, unpack
from interp.common.limits import MAX_SHIPPED_BYTES
from interp.errors import InterpError
from interp.options.shared import Options, RunOptions
from interp.results import store
from interp.results.base import Result
from interp.results.manifest import Manifest, Sample
from interp.runner.cluster import Workers, workers
from interp.runner.cost import Cost
from interp.runner.job import Job, Model, Scorer
from interp.runner.sample import with_answers

Kind = TypeVar("Kind", bound=Result)
Plan = Callable[[Any], Job]

_MAIN = ""
_ESTIMABLE = (
    "measure_phases",
    "ablate_heads",
    "find_specialists",
    "analyse_gates",
    "cycle_gates",
    "attribute_phases",
    "audit_documents",
    "sweep_filler",
)
# While this is a list, experiments add their cost to it and do not run.
_estimates: ContextVar[list[Cost] | None] = ContextVar("estimates", default=None)


class _Estimated(Exception):
    pass


def dry_run(experiment: Callable[..., Result], /, *arguments: Any, **options: Any) -> Cost:
    """What ``experiment(*arguments, **options)`` would take. Nothing is written.

    For a local model it gives passes, memory and time; for a server, requests and tokens. Work that
    ``out`` already holds is not counted.
    """
    if getattr(experiment, "__name__", None) not in _ESTIMABLE:
        raise InterpError(f"a dry run takes one of these functions: {', '.join(_ESTIMABLE)}")
    costs: list[Cost] = []
    token = _estimates.set(costs)
    try:
        experiment(*arguments, **options)
    except _Estimated:
        pass
    finally:
        _estimates.reset(token)
    return reduce(Cost.then, costs)


def launch(
    kind: type[Kind],
    model: Model,
    options: Options | RunOptions,
    plan: Plan,
    parts: Mapping[str, Plan] | None = None,
    hooks: bool = True,
) -> Kind:
    """Run a plan, and those of its parts. Without ``hooks``, the model may be a server."""
    settled, plans = RunOptions.of(options), {_MAIN: plan, **(parts or {})}
    if isinstance(model, str | os.PathLike | None) and (hooks or not is_server(model)):
        locate(model)
    with ExitStack() as stack:
        if (costs := _estimates.get()) is not None:
            bench = _Bench(stack, model, settled, plans, dry=True)
            costs += [bench.cost(name) for name in plans]
            raise _Estimated
        setup = partial(_Bench, stack, model, settled, plans)
        if settled.ray and not is_server(model):
            setup = partial(_remote_bench, _shipped(model), model, settled, plans)
        pool = stack.enter_context(workers(setup, RunOptions() if is_server(model) else settled))
        return cast(Kind, _gather(pool, _MAIN, settled, list(parts or ())))


class _Bench:
    """What a worker holds: a scorer, and the jobs that the plans make of it."""

    def __init__(
        self,
        stack: ExitStack,
        model: Model,
        options: RunOptions,
        plans: Mapping[str, Plan],
        dry: bool = False,
    ) -> None:
        self.stack, self.scorer = stack, _scorer(model, options, dry)
        stack.callback(self.scorer.close)
        self.jobs = {name: plan(self.scorer) for name, plan in plans.items()}
        if not dry:
            self.scorer.connect()
        self.manifests = {name: self.scorer.manifest(job) for name, job in self.jobs.items()}

    def describe(self, name: str) -> tuple[type[Result], Manifest, int]:
        return self.jobs[name].kind, self.manifests[name], self.scorer.shards_at_once()

    def rows(self, examples: range, name: str, manifest: Manifest) -> pd.DataFrame:
        if found := self.manifests[name].identity.differences(manifest.identity):
            raise InterpError(f"the workers do not all have the same model and task ({found[0]})")
        return self.scorer.compute(self.jobs[name], examples)

    def name_answers(self, rows: pd.DataFrame, sample: Sample) -> Sample:
        return with_answers(sample, rows, self.scorer.tokenizer)

    def cost(self, name: str) -> Cost:
        out, manifest = self.scorer.options.folder, self.manifests[name]
        if out is not None:
            store.require_same_run(out / name, manifest)
        return self.scorer.cost(self.jobs[name], store.missing_shards(out and out / name, manifest))


def _scorer(model: Model, options: RunOptions, dry: bool) -> Scorer:
    if is_server(model):
        from interp.runner.served import ServedRun

        return ServedRun(model, options, dry)
    from interp.runner.local import Run

    return Run(model, options, estimate=dry)


def _gather(pool: Workers[_Bench], name: str, options: RunOptions, parts: Sequence[str]) -> Result:
    ((_, (kind, manifest, at_once)),) = pool.map(_Bench.describe, [name])
    # The sample is for people, and would only make each task larger.
    rows_of = partial(_Bench.rows, name=name, manifest=manifest.model_copy(update={"sample": None}))
    manifest = manifest.model_copy(update={"parts": tuple(parts)})
    spread = store.in_runs(partial(pool.map, rows_of), manifest.identity.shard_size, at_once)
    with store.claimed(options.folder and options.folder / name, manifest) as folder:
        rows = store.fill(folder, manifest, spread, options.progress)
        if (sample := manifest.sample) is not None:
            # Which tokens the model answers with is known only once the rows are.
            shown = rows[rows.example <= sample.prompts[-1].example]
            ((_, sample),) = pool.map(partial(_Bench.name_answers, sample=sample), [shown])
            manifest = manifest.model_copy(update={"sample": sample})
            if folder is not None:
                manifest.write(folder)
        found = {part: _gather(pool, part, options, ()) for part in parts}
        return kind.gathered(manifest, rows, folder, found)


def _shipped(model: Model) -> dict[str, bytes] | None:
    """A folder's files, unless workers must fetch the model themselves."""
    if not isinstance(model, str | os.PathLike | None):
        raise InterpError("Ray's workers load the model themselves: give its name or its folder")
    source = locate(model)
    if not isinstance(source, Path) or not source.is_dir():
        return None
    if sum(path.stat().st_size for path in source.iterdir()) > MAX_SHIPPED_BYTES:
        return None
    return pack(source, lambda path: path.parent == source)


def _remote_bench(
    files: dict[str, bytes] | None, model: Any, options: RunOptions, plans: Mapping[str, Plan]
) -> _Bench:
    from interp.loading import load

    stack = ExitStack()  # Streamed weights are read from the folder for as long as the worker runs.
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    unpack(files or {}, scratch)
    loaded = load(scratch if files else model, **options.placement())
    if loaded.cfg.weights != "streamed":
        stack.close()
    loaded.cfg = replace(loaded.cfg, name=DEFAULT if model is None else os.fspath(model))
    return _Bench(stack, loaded, options.placed(progress=False), plans)
