"""What computes an experiment's rows: this process, or each of Ray's. This imports no torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pandas as pd

from interp.checkpoints.locate import is_server, locate
from interp.options.shared import JobOptions, RunOptions
from interp.results.base import Result
from interp.results.manifest import Manifest, Sample
from interp.runner.job import Job, Scorer
from interp.runner.sample import with_answers

# From an experiment's options, and for a job from its scorer too. Both can be pickled.
MakeScorer = Callable[[Any], Scorer]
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


class Worker:
    """A scorer, and an experiment's jobs by name."""

    def __init__(
        self, stack: ExitStack, options: JobOptions, scorer: MakeScorer, jobs: Mapping[str, MakeJob]
    ) -> None:
        self.stack, self.scorer = stack, scorer(options)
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

    def name_answers(self, rows: pd.DataFrame, sample: Sample) -> Sample:
        return with_answers(sample, rows, self.scorer.tokenizer)
