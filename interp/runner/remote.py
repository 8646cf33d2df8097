"""Jobs on Ray. Each worker holds an evaluator, and makes the jobs that it is asked about."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.checkpoints.locate import DEFAULT, locate
from interp.common.files import pack, unpack
from interp.common.limits import MAX_SHIPPED_BYTES
from interp.errors import InterpError
from interp.options.values import LocalModel, Output, Run, Setup
from interp.results.manifest import Identity, Sample
from interp.runner.cluster import Pool
from interp.runner.job import Job, MakeJob
from interp.runner.opening import opened


@dataclass
class _Worker:
    evaluator: Any
    held: ExitStack
    jobs: dict[str, Job] = field(default_factory=dict)


# A job on any worker.
Find = Callable[[_Worker], Job]


@contextmanager
def on_ray(asked: Run, jobs: Sequence[MakeJob]) -> Iterator[Callable[[MakeJob], Job]]:
    setup, output = asked.setup, replace(asked.output, progress=False)
    files = _shipped(setup.model) if setup and isinstance(setup.model, LocalModel) else {}
    with ExitStack() as stack:
        pool = Pool(stack, partial(_set_up, setup, files, output, jobs), asked.cluster)
        yield partial(_started, pool)


def _started(pool: Pool, make: MakeJob) -> Job:
    find = partial(_found, uuid.uuid4().hex, make)
    ((_, job),) = pool.map(_outline, [find])
    return replace(
        job,
        compute=partial(pool.map, partial(_rows, find, job.manifest.identity)),
        sample=lambda rows: next(pool.map(partial(_sample, find), [rows]))[1],
    )


def _found(name: str, make: MakeJob, worker: _Worker) -> Job:
    if name not in worker.jobs:
        worker.jobs[name] = make(worker.evaluator)
    return worker.jobs[name]


def _outline(worker: _Worker, find: Find) -> Job:
    """Without the functions that would take the model along."""
    none: Any = None
    return replace(find(worker), compute=none, cost=none, sample=none)


def _rows(find: Find, identity: Identity, worker: _Worker, examples: range) -> pd.DataFrame:
    job = find(worker)
    if found := job.manifest.identity.differences(identity):
        raise InterpError(f"the workers do not all have the same model and task ({found[0]})")
    return next(job.compute([examples]))[1]


def _sample(find: Find, worker: _Worker, rows: pd.DataFrame) -> Sample | None:
    return find(worker).sample(rows)


def _shipped(model: LocalModel) -> dict[str, bytes]:
    """The files of the model's folder, unless workers must fetch it themselves."""
    if not model.is_named:
        raise InterpError("Ray's workers load the model themselves: give its name or its folder")
    source = locate(model.source)
    if not isinstance(source, Path) or not source.is_dir():
        return {}
    if sum(path.stat().st_size for path in source.iterdir()) > MAX_SHIPPED_BYTES:
        return {}
    return pack(source, lambda path: path.parent == source)


def _set_up(
    setup: Setup | None, files: dict[str, bytes], output: Output, jobs: Sequence[MakeJob]
) -> _Worker:
    held = ExitStack()  # Streamed weights are read from the folder for as long as the worker runs.
    if setup is None:
        return _Worker(None, held)
    if files and isinstance(named := setup.model, LocalModel):
        from interp.loading import open_model

        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        unpack(files, scratch)
        model = open_model(scratch, **named.placement)
        if model.cfg.weights != "streamed":
            for digest in model.checkpoint_digests.values():
                digest()  # It is remembered, and its files are about to go.
            held.close()
        model.cfg = replace(model.cfg, name=os.fspath(named.source or DEFAULT))
        setup = replace(setup, model=replace(named, source=model, placement={}))
    return _Worker(held.enter_context(opened(setup, output, jobs)), held)
