"""The one way in which an experiment runs: in this process, on Ray, or only as an estimate."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce, wraps
from typing import Any, Generic, TypeVar

from interp.checkpoints.locate import is_server
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.options.base import documented
from interp.options.shared import JobOptions
from interp.results import store
from interp.results.base import Result
from interp.results.manifest import Manifest
from interp.runner.cost import Cost
from interp.runner.worker import MakeJob, MakeScorer, Worker, model_scorer

Kind = TypeVar("Kind", bound=Result)
Given = TypeVar("Given", bound=JobOptions)

_MAIN = ""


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
    scorer: MakeScorer = model_scorer
    finish: Callable[[Kind], None] = lambda result: None

    def run(self) -> Kind:
        out = self.options.folder
        results: dict[str, Any] = {}
        with ExitStack() as stack:
            worker = self._worker(stack)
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
            worker = Worker(stack, self.options, self.scorer, {_MAIN: self.job, **self.parts})
            for name, job in worker.jobs.items():
                if out is not None:
                    store.require_same_run(out / name, worker.manifests[name])
                missing = store.missing_shards(out and out / name, worker.manifests[name])
                costs.append(worker.scorer.cost(job, missing))
        return reduce(Cost.then, costs)

    def _worker(self, stack: ExitStack) -> Any:
        arguments = stack, self.options, self.scorer, {_MAIN: self.job, **self.parts}
        if not self.options.ray or is_server(getattr(self.options, "model", None)):
            return Worker(*arguments)
        from interp.runner.remote import RayWorkers

        return RayWorkers(*arguments)


def _with_answers(worker: Worker, shards: store.Shards) -> Manifest:
    """Which tokens the model answers a manifest's sample with is known only once the rows are."""
    manifest, rows = shards.manifest, shards.rows()
    if (sample := manifest.sample) is not None:
        sample = worker.name_answers(rows[rows.example <= sample.prompts[-1].example], sample)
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
