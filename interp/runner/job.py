"""A job: an experiment that is ready to run, here or on Ray. This imports no torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from interp.results.base import Result
from interp.results.manifest import Manifest, Sample
from interp.runner.cost import Cost

# From runs of examples to each with its rows, as they finish.
Compute = Callable[[Sequence[range]], Iterator[tuple[range, pd.DataFrame]]]
# From an evaluator. Ray's workers are sent this function, and each makes its own job.
MakeJob = Callable[[Any], "Job"]


@dataclass(frozen=True)
class Job:
    """``Evaluator.job`` makes one.

    Attributes:
        cost: What these shards would take.
        sample: Some of the prompts behind these rows, for the explorer.
        check: Makes the job that a control runs on its other prompts. Without it, none is run.
        shards_at_once: How many it pays to compute together.
        rounding: If a user's code can take part, by how much a row may differ from run to run.
        links: The examples that are computed with the one before, since they share haystacks.
    """

    kind: type[Result]
    manifest: Manifest
    compute: Compute
    cost: Callable[[Sequence[range]], Cost]
    sample: Callable[[pd.DataFrame], Sample | None] = lambda rows: None
    check: MakeJob | None = None
    shards_at_once: int = 1
    rounding: float | None = None
    links: frozenset[int] = frozenset()
