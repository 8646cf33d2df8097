"""The one way in which an experiment runs: in this process, on Ray, or only as an estimate."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from interp.common.progress import job_bar
from interp.errors import InterpError
from interp.options.values import Output, Run
from interp.results import store
from interp.results.base import Result
from interp.results.manifest import FLOOR, Manifest
from interp.results.presses import cache_left
from interp.runner.controls import control_job, has_floor, with_controls
from interp.runner.cost import Cost
from interp.runner.job import Job, MakeJob
from interp.runner.opening import opened
from interp.runner.recheck import changed_column

# Makes a job where it is to run.
Start = Callable[[MakeJob], Job]

_IF_FOUND = "If a period is found, up to about as many clean prompts again confirm it."


def run(asked: Run, main: MakeJob, **parts: MakeJob) -> Any:
    """The main job's result, with those of its ``parts``. A dry run gives their cost instead."""
    output, started = asked.output, time.perf_counter()
    with _starting(asked, [main, *parts.values()]) as start, ExitStack() as held:
        job, others = start(main), {name: start(make) for name, make in parts.items()}
        if output.dry_run:
            return _cost(start, job, others, output, time.perf_counter() - started)
        job = replace(job, manifest=_recorded(job.manifest, asked, tuple(parts)))
        result = _checked(start, job, output, held)
        for name, other in others.items():
            result.parts[name] = _checked(start, other, _inside(output, name), held)
        if output.folder is not None:
            for name, each in {"": result, **{x: result.parts[x] for x in parts}}.items():
                each.save_figure(output.folder / name)
    return result


def result_of(job: Job, output: Output, held: ExitStack | None = None, label: str = "") -> Result:
    """Compute the rows that the folder lacks. It stays locked for as long as it is ``held``."""
    manifest, check = job.manifest, partial(changed_column, job)
    with ExitStack() as stack:
        shards = (held or stack).enter_context(store.writing(output.folder, manifest, check))
        done, label = sum(map(len, shards.done)), label or job.kind.experiment
        with job_bar(label, manifest.examples, output.progress, done) as bar:
            for examples, rows in job.compute(shards.runs(job.shards_at_once, job.links)):
                shards.add(examples, rows)
                bar.update(len(examples))
    return job.kind(manifest, shards.rows())


def dry_run(experiment: Callable[..., Result], /, *arguments: Any, **options: Any) -> Cost:
    """What ``experiment(*arguments, **options)`` would take. Nothing is written.

    For a local model it gives passes, memory and time; for a server, requests and tokens. Work that
    ``out`` already holds is not counted.
    """
    function: Any = experiment
    if not hasattr(function, "schema") or "dry_run" not in function.schema.advertised():
        raise InterpError("a dry run takes a function that runs a job, such as interp.ablate_heads")
    return function(*arguments, **options, dry_run=True)


@contextmanager
def _starting(asked: Run, jobs: Sequence[MakeJob]) -> Iterator[Start]:
    if asked.cluster.ray and not asked.output.dry_run:
        from interp.runner.remote import on_ray

        with on_ray(asked, jobs) as start:
            yield start
    elif asked.setup is None:
        yield lambda make: make(None)
    else:
        with opened(asked.setup, asked.output, jobs) as evaluator:
            yield lambda make: make(evaluator)


def _checked(start: Start, job: Job, output: Output, held: ExitStack) -> Result:
    """A job's result, with its sample of prompts and its controls."""
    result = result_of(job, output, held)
    manifest = job.manifest
    if "cache_kept" in (rows := result.rows):
        first = rows[rows.condition == manifest.identity.conditions[0]]
        size = cache_left(first, manifest.cache_per_token)
        manifest = result.manifest = manifest.model_copy(update={"cache_per_token": size})
    if job.kind.shows_prompts:
        manifest = result.manifest = manifest.model_copy(update={"sample": job.sample(result.rows)})

    def control(name: str, examples: int) -> Result:
        if output.folder is not None:  # If this is cut short, the folder says so.
            manifest.model_copy(update={"parts": (*manifest.parts, name)}).write(output.folder)
        return result_of(control_job(start, job, name, examples), _inside(output, name), label=name)

    if job.check is not None:
        result = with_controls(result, control)
    if output.folder is not None:
        result.manifest.write(output.folder)
    return result


def _recorded(manifest: Manifest, asked: Run, parts: tuple[str, ...]) -> Manifest:
    changes: dict[str, Any] = {"command": asked.command}
    if asked.quotes_user and not manifest.shows_prompts:
        changes = {"labels": manifest.labels | changes}
    return manifest.model_copy(update=changes | {"parts": parts})


def _cost(
    start: Start, main: Job, parts: Mapping[str, Job], output: Output, loading: float
) -> Cost:
    jobs = {"": main, **parts}
    if main.check is not None and has_floor(main.manifest):
        jobs[FLOOR] = control_job(start, main, FLOOR, main.manifest.examples)
    each = (job.cost(_missing(job, _inside(output, name).folder)) for name, job in jobs.items())
    cost = reduce(Cost.then, each)
    if main.check is not None and main.manifest.fixes_query and main.kind.states_periods:
        cost = replace(cost, notes=(*cost.notes, _IF_FOUND))
    return cost if cost.seconds is None else replace(cost, seconds=cost.seconds + loading)


def _missing(job: Job, folder: Path | None) -> list[range]:
    saved = folder and store.same_run(folder, job.manifest)
    return store.missing_shards(folder if saved and saved.is_resumable else None, job.manifest)


def _inside(output: Output, name: str) -> Output:
    return replace(output, folder=output.folder and output.folder / name)
