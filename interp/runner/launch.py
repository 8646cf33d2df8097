"""The one way in which an experiment runs: in this process, on Ray, or only as an estimate."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial, reduce, wraps
from typing import Any, Generic, NamedTuple, TypeVar, cast

import pandas as pd

from interp.checkpoints.locate import is_replication, is_server, locate
from interp.common.options import documented
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.options.command_line import command_line
from interp.options.shared import JobOptions, RunOptions
from interp.results import store
from interp.results.base import CLEAN, Result
from interp.results.manifest import FLOOR, Manifest, Sample
from interp.results.measure import Measurement
from interp.runner.controls import failing_as_control, has_floor, with_controls
from interp.runner.cost import Cost
from interp.runner.job import Job, Scorer
from interp.runner.recheck import changed_column

Kind = TypeVar("Kind", bound=Result)
Given = TypeVar("Given", bound=JobOptions)

_MAIN = ""
_VIEWS_OF_PROMPTS = ("measure", "knockouts", "cycle")
# The options that give a user's text itself, and not its file.
_OWN_WORDS = ("prompt", "question", "answer", "fact", "candidates")
_IF_FOUND = "If a period is found, up to about as many clean prompts again confirm it."
# A job's name, and that of a control of it. Either may be the main one.
Key = tuple[str, str]
# From an experiment's options and its scorer.
MakeJob = Callable[[Any, Any], Job]


def model_scorer(options: RunOptions) -> Scorer:
    """A wrong name is refused before torch is imported."""
    if options.servers and is_server(options.model):
        from interp.runner.served import ServerScorer

        return ServerScorer(options)
    if options.is_named:
        locate(options.model)
    from interp.runner.local import LocalScorer

    return LocalScorer(options)


@dataclass(frozen=True)
class Experiment(Generic[Kind]):
    """What to run. Each worker makes its own scorer and jobs from this.

    Attributes:
        parts: Further jobs, whose results the main one draws on.
        finish: Gets the result once it is whole.
        controls: Whether to run the further prompts that check a period, or give a floor.
    """

    options: JobOptions
    job: MakeJob
    parts: Mapping[str, MakeJob] = field(default_factory=dict)
    scorer: Callable[[Any], Scorer] = model_scorer
    finish: Callable[[Kind], None] = lambda result: None
    controls: bool = True

    def run(self) -> Kind:
        out = self.options.folder
        results: dict[str, Any] = {}
        with ExitStack() as stack:
            worker: Any
            if self.options.ray and not is_server(getattr(self.options, "model", None)):
                from interp.runner.remote import RayWorkers

                worker = RayWorkers(stack, self)
            else:
                worker = Worker(stack, self)
            for name in (_MAIN, *self.parts):
                results[name] = self._run(stack, worker, (name, _MAIN))
                if self.controls:
                    control = partial(self._run_control, worker, name, results[name].manifest)
                    results[name] = with_controls(results[name], control)
                if name == _MAIN:
                    results[name].manifest = _with_command(results[name].manifest, self.options)
                if out is not None:
                    results[name].manifest.write(out / name)
            results[_MAIN].parts |= {name: results[name] for name in self.parts}
            if out is not None:
                for name, result in results.items():
                    result.save_figure(out / name)
            self.finish(results[_MAIN])
        return results[_MAIN]

    def _run(self, stack: ExitStack, worker: Any, key: Key, examples: int | None = None) -> Result:
        guarded = nullcontext if key[1] == _MAIN else failing_as_control
        with guarded():
            kind, manifest, at_once, rounding = worker.describe(key)

        def compute(runs: Sequence[range]) -> Iterator[tuple[range, pd.DataFrame]]:
            with guarded():
                yield from worker.compute(key, manifest, runs)

        changes = {"parts": tuple(self.parts) if key == (_MAIN, _MAIN) else ()}
        manifest = manifest.model_copy(update=changes | {"examples": examples or manifest.examples})
        out = self.options.folder
        check = partial(changed_column, compute, rounding)
        shards = stack.enter_context(store.writing(out and out.joinpath(*key), manifest, check))
        total, done = manifest.examples, sum(map(len, shards.done))
        label = key[1] or kind.experiment
        with progress_bar(
            label, total, "examples", self.options.progress, done, at_once=True
        ) as bar:
            for some, rows in compute(shards.runs(at_once)):
                shards.add(some, rows)
                bar.update(len(some))
        rows = shards.rows()
        if key[1] == _MAIN and kind._view in _VIEWS_OF_PROMPTS:
            manifest = manifest.model_copy(update={"sample": worker.sample(rows)})
        return cast(Result, kind(manifest, rows))

    def _run_control(
        self, worker: Any, name: str, of: Manifest, control: str, examples: int
    ) -> Result:
        if (out := self.options.folder) is not None:  # If this is cut short, the folder says so.
            of.model_copy(update={"parts": (*of.parts, control)}).write(out / name)
        with ExitStack() as stack:
            return self._run(stack, worker, (name, control), examples)

    def cost(self) -> Cost:
        """Of the shards that the folder does not have yet."""
        out, costs = self.options.folder, []
        with ExitStack() as stack:
            started, worker = time.perf_counter(), Worker(stack, self)
            loading = time.perf_counter() - started
            main = worker.plan((_MAIN, _MAIN))
            keys = [(name, _MAIN) for name in (_MAIN, *self.parts)]
            for key in keys + [(_MAIN, FLOOR)] * (self.controls and has_floor(main.manifest)):
                scorer, job, manifest = worker.plan(key)
                folder = out and out.joinpath(*key)
                saved = folder and store.same_run(folder, manifest)
                resumed = folder if saved and saved.version == manifest.version else None
                costs.append(scorer.cost(job, store.missing_shards(resumed, manifest)))
        cost = reduce(Cost.then, costs)
        if self.controls and main.manifest.fixes_query and main.job.kind._profiled:
            cost = replace(cost, notes=(*cost.notes, _IF_FOUND))
        return cost if cost.seconds is None else replace(cost, seconds=cost.seconds + loading)


class Plan(NamedTuple):
    scorer: Scorer
    job: Job
    manifest: Manifest


class Worker:
    """A scorer, and an experiment's jobs by name."""

    scorer: Scorer

    def __init__(self, stack: ExitStack, experiment: Experiment) -> None:
        options, jobs = experiment.options, {_MAIN: experiment.job, **experiment.parts}
        if not options.dry_run and _awaits_large_download(options):
            with ExitStack() as rehearsal:  # Any mistake shows on the model without its weights.
                dry = options.model_copy(update={"dry_run": True})
                Worker(rehearsal, replace(experiment, options=dry)).scorer.connect()
        self.stack, self.scorer = stack, experiment.scorer(options)
        stack.callback(self.scorer.close)
        self._options, self._makers = options, jobs
        made = {name: job(options, self.scorer) for name, job in jobs.items()}
        if not options.dry_run:
            self.scorer.connect()
        self._plans = {
            (name, _MAIN): Plan(self.scorer, job, self.scorer.manifest(job))
            for name, job in made.items()
        }

    def plan(self, key: Key) -> Plan:
        if key not in self._plans:
            name, control = key
            main, scorer = self._plans[name, _MAIN].job, cast(Any, self.scorer).for_control(control)
            if main.control is not None:
                job = main.control(scorer)
            elif issubclass(main.kind, Measurement):
                job = self._makers[name](self._options, scorer)
            else:
                job = Job(Measurement, [CLEAN], partial(scorer.recall, copies=1))
            self._plans[key] = Plan(scorer, job, scorer.manifest(job))
        return self._plans[key]

    def describe(self, key: Key) -> tuple[type[Result], Manifest, int, float | None]:
        scorer, job, manifest = self.plan(key)
        return job.kind, manifest, scorer.shards_at_once, scorer.rounding

    def compute(
        self, key: Key, manifest: Manifest, runs: Sequence[range]
    ) -> Iterator[tuple[range, pd.DataFrame]]:
        scorer, job, _ = self.plan(key)
        return ((examples, scorer.compute(job, examples)) for examples in runs)

    def sample(self, rows: pd.DataFrame) -> Sample | None:
        return self.scorer.sample(rows)


def _with_command(manifest: Manifest, options: JobOptions) -> Manifest:
    command = command_line(options)
    if manifest.shows_prompts or not any(map(options.has, _OWN_WORDS)):
        return manifest.model_copy(update={"command": command})
    return manifest.model_copy(update={"labels": manifest.labels | {"command": command}})


def _awaits_large_download(options: JobOptions) -> bool:
    if not isinstance(options, RunOptions) or not options.is_named or is_server(options.model):
        return False
    source = locate(options.model, options.revision)
    if not isinstance(source, str) or is_replication(source):
        return False
    from interp.checkpoints.contents import has_adapter
    from interp.checkpoints.download import is_large_download
    from interp.checkpoints.tuned import base_of

    return is_large_download(base_of(source) if has_adapter(source) else source)


def experiment(
    schema: type[Given],
) -> Callable[[Callable[[Given], Experiment[Kind]]], Callable[..., Kind]]:
    """Make the definition of an experiment a function that takes its options and runs it."""

    def decorate(define: Callable[[Given], Experiment[Kind]]) -> Callable[..., Kind]:
        @wraps(define)
        def public(*arguments: Any, **keywords: Any) -> Any:
            defined = define(schema.of(*arguments, **keywords))
            return defined.cost() if defined.options.dry_run else defined.run()

        return documented(public, schema)

    return decorate


def dry_run(experiment: Callable[..., Result], /, *arguments: Any, **options: Any) -> Cost:
    """What ``experiment(*arguments, **options)`` would take. Nothing is written.

    For a local model it gives passes, memory and time; for a server, requests and tokens. Work that
    ``out`` already holds is not counted.
    """
    function: Any = experiment
    if not hasattr(function, "schema") or "dry_run" not in function.schema.advertised():
        raise InterpError("a dry run takes a function that runs a job, such as interp.ablate_heads")
    return function(*arguments, **options, dry_run=True)
