"""A job, and the scorer that carries it out. This imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from interp.results.base import Result
from interp.results.manifest import Manifest, Sample
from interp.runner.cost import Cost
from interp.tasks.tokenizer import Tokenizer


@dataclass(frozen=True)
class Job:
    """An experiment that is ready to run.

    Attributes:
        rows: The rows of some examples, under every condition.
        settings: Whatever else decides them.
        passes: Its work for each prompt, in clean passes.
        setup: How many more examples it runs, once, before its first row.
        scores: What its rows take from an answer of several tokens, if they score tokens.
        about: What its result needs to know of the model. It decides no row.
        labels: What its result needs of the user's own words.
        reply_tokens: The longest reply that it asks for.
        control: Makes the job that checks its periods, from a scorer of other prompts. By default
            that is a measurement's own job, and the clean condition of any other.
    """

    kind: type[Result]
    conditions: Sequence[str]
    rows: Callable[[range], Iterator[pd.DataFrame]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    passes: float = 1
    setup: int = 0
    scores: Literal["whole answer", "first token"] | None = "whole answer"
    about: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)
    reply_tokens: Callable[[], int] = lambda: 1
    control: Callable[[Any], "Job"] | None = None

    def table(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """These rows in an order that does not depend on the batches."""
        rows = pd.concat(parts, ignore_index=True)
        if self.kind.layout not in ("prompts", "tokens"):
            return rows
        place = rows.condition.map({name: i for i, name in enumerate(self.conditions)})
        return rows.iloc[np.lexsort((rows.phase, rows.example, place))].reset_index(drop=True)


class Scorer(ABC):
    """A model and its task, as the runner sees them."""

    tokenizer: Tokenizer | None = None
    # How many shards it pays to compute together.
    shards_at_once = 1
    # If a user's code can take part: by how much a row may differ when it is computed again.
    rounding: float | None = None

    @abstractmethod
    def manifest(self, job: Job) -> Manifest: ...

    @abstractmethod
    def cost(self, job: Job, shards: Sequence[range]) -> Cost:
        """What these shards would take."""

    def compute(self, job: Job, examples: range) -> pd.DataFrame:
        return job.table(job.rows(examples))

    def sample(self, rows: pd.DataFrame) -> Sample | None:
        """Some of the prompts behind these rows, for the explorer."""
        return None

    def connect(self) -> None:  # noqa: B027
        """Do what must come before the first row, and must not in a dry run."""

    def close(self) -> None:  # noqa: B027
        """Let go of what is held."""
