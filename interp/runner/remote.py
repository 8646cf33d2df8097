"""An experiment's workers on Ray, behind the calls of a single one."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.checkpoints.locate import DEFAULT, locate
from interp.common.files import pack, unpack
from interp.common.limits import MAX_SHIPPED_BYTES
from interp.errors import InterpError
from interp.options.shared import RunOptions
from interp.results.base import Result
from interp.results.manifest import Identity, Manifest, Sample
from interp.runner.cluster import Pool
from interp.runner.launch import Experiment, Key, Worker


class RayWorkers:
    def __init__(self, stack: ExitStack, experiment: Experiment) -> None:
        options = experiment.options.model_copy(update={"progress": False})
        files = _shipped(options) if isinstance(options, RunOptions) else {}
        self.pool = Pool(stack, partial(_set_up, files, options, experiment), options)

    def describe(self, key: Key) -> tuple[type[Result], Manifest, int, float | None]:
        return next(self.pool.map(Worker.describe, [key]))[1]

    def compute(
        self, key: Key, manifest: Manifest, runs: Sequence[range]
    ) -> Iterator[tuple[range, pd.DataFrame]]:
        return self.pool.map(partial(_rows, key, manifest.identity), runs)

    def sample(self, rows: pd.DataFrame) -> Sample | None:
        return next(self.pool.map(Worker.sample, [rows]))[1]


def _rows(key: Key, identity: Identity, worker: Worker, examples: range) -> pd.DataFrame:
    scorer, job, manifest = worker.plan(key)
    if found := manifest.identity.differences(identity):
        raise InterpError(f"the workers do not all have the same model and task ({found[0]})")
    return scorer.compute(job, examples)


def _shipped(options: RunOptions) -> dict[str, bytes]:
    """The files of the model's folder, unless workers must fetch it themselves."""
    if not options.is_named:
        raise InterpError("Ray's workers load the model themselves: give its name or its folder")
    source = locate(options.model)
    if not isinstance(source, Path) or not source.is_dir():
        return {}
    if sum(path.stat().st_size for path in source.iterdir()) > MAX_SHIPPED_BYTES:
        return {}
    return pack(source, lambda path: path.parent == source)


def _set_up(files: dict[str, bytes], options: Any, experiment: Experiment) -> Worker:
    stack = ExitStack()  # Streamed weights are read from the folder for as long as the worker runs.
    if files:
        from interp.loading import open_model

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        unpack(files, scratch)
        model = open_model(scratch, **options.placement())
        if model.cfg.weights != "streamed":
            stack.close()
        model.cfg = replace(model.cfg, name=os.fspath(options.model or DEFAULT))
        options = options.with_loaded(model)
    return Worker(stack, replace(experiment, options=options))
