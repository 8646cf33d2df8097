"""The one way in which an experiment runs: in this process, on Ray, or only as an estimate."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce, wraps
from typing import Any, Generic, TypeVar

import pandas as pd

from interp.checkpoints.locate import is_replication, is_server, locate
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.options.base import documented
from interp.options.shared import JobOptions, RunOptions
from interp.results import store
from interp.results.base import Result
from interp.results.manifest import Manifest, Sample
from interp.results.shown import shown_examples
from interp.runner.cost import Cost
from interp.runner.job import Job, Scorer
from interp.runner.sample import completed

Kind = TypeVar("Kind", bound=Result)
Given = TypeVar("Given", bound=JobOptions)

_MAIN = ""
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
    """

    options: JobOptions
    job: MakeJob
    parts: Mapping[str, MakeJob] = field(default_factory=dict)
    scorer: Callable[[Any], Scorer] = model_scorer
    finish: Callable[[Kind], None] = lambda result: None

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
                kind, manifest, at_once = worker.describe(name)
                if name == _MAIN:
                    manifest = manifest.model_copy(update={"parts": tuple(self.parts)})
                shards = stack.enter_context(store.writing(out and out / name, manifest))
                total, done = manifest.examples, sum(map(len, shards.done))
                shown = self.options.progress
                with progress_bar(kind.experiment, total, "examples", shown, done) as bar:
                    for examples, rows in worker.compute(name, manifest, shards.runs(at_once)):
                        shards.add(examples, rows)
                        bar.update(len(examples))
                results[name] = kind(_with_answers(worker, shards), shards.rows())
            results[_MAIN].parts = {name: results[name] for name in self.parts}
            if out is not None:
                for name, result in results.items():
                    result.save_figure(out / name)
            self.finish(results[_MAIN])
        return results[_MAIN]

    def cost(self) -> Cost:
        """Of the shards that the folder does not have yet."""
        out, costs = self.options.folder, []
        with ExitStack() as stack:
            started, worker = time.perf_counter(), Worker(stack, self)
            loading = time.perf_counter() - started
            for name, job in worker.jobs.items():
                if out is not None:
                    store.require_same_run(out / name, worker.manifests[name])
                missing = store.missing_shards(out and out / name, worker.manifests[name])
                costs.append(worker.scorer.cost(job, missing))
        cost = reduce(Cost.then, costs)
        return cost if cost.seconds is None else replace(cost, seconds=cost.seconds + loading)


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
        self.jobs = {name: job(options, self.scorer) for name, job in jobs.items()}
        if not options.dry_run:
            self.scorer.connect()
        self.manifests = {name: self.scorer.manifest(job) for name, job in self.jobs.items()}

    def describe(self, name: str) -> tuple[type[Result], Manifest, int]:
        return self.jobs[name].kind, self.manifests[name], self.scorer.shards_at_once

    def compute(
        self, name: str, manifest: Manifest, runs: Sequence[range]
    ) -> Iterator[tuple[range, pd.DataFrame]]:
        return zip(runs, map(partial(self.scorer.compute, self.jobs[name]), runs), strict=True)

    def complete(self, rows: pd.DataFrame, sample: Sample) -> Sample:
        scorer: Any = self.scorer
        return completed(sample, rows, scorer.task, scorer.tokenizer)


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


def _with_answers(worker: Worker, shards: store.Shards) -> Manifest:
    """What the model answers, and where it misses, is known only once the rows are."""
    manifest, rows = shards.manifest, shards.rows()
    if (sample := manifest.sample) is not None:
        shown = shown_examples(rows, sample.prompts[-1].example + 1)
        sample = worker.complete(rows[rows.example.isin(shown)], sample)
        manifest = manifest.model_copy(update={"sample": sample})
        if shards.folder is not None:
            manifest.write(shards.folder)
    return manifest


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
