"""A run's options, parsed. Code below a command takes only the value that it needs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interp.common.addresses import is_server
from interp.options.shared import ClusterOptions, Judged, Metric, ServerOptions
from interp.options.tasks import Subject, TaskSpec


@dataclass(frozen=True)
class LocalModel:
    """A name, a folder or a hooked model. ``placement`` has the options of ``interp.load``.

    ``alternatives`` are lists of further interventions, under each of which the task is asked too.
    """

    source: Any = None
    placement: Mapping[str, Any] = field(default_factory=dict)
    interventions: tuple[Any, ...] = ()
    quantise: bool = False
    memory: float | None = None
    alternatives: tuple[tuple[Any, ...], ...] = ()

    @property
    def is_named(self) -> bool:
        """Whether it is still to be loaded."""
        return isinstance(self.source, str | os.PathLike | None)


@dataclass(frozen=True)
class ReplyFunction:
    """What ``interp.wrap`` makes of a function. ``tokenizer`` is one of ours, or its name."""

    reply: Callable[[list[int], int], Any] = field(repr=False)
    tokenizer: Any = field(repr=False)
    name: str


def is_served(model: object) -> bool:
    """Whether it gives replies alone."""
    return is_server(model) or isinstance(model, ReplyFunction)


@dataclass(frozen=True)
class ServedModel:
    """A server's URL, or a function in its place. It is asked what the model ``like`` would be."""

    source: str | ReplyFunction
    options: ServerOptions
    like: Subject | None = None


@dataclass(frozen=True)
class Scoring:
    """How prompts are scored.

    Attributes:
        function: A user's own metric.
        shares_grid: Whether all conditions have one grid, so that a row can say how it meets that.
        margins: Whether a row says how near its answer came to a tie.
        needs_sites: Whether the experiment reads or edits the inside of the model.
    """

    metric: Metric = "accuracy"
    function: Callable[..., Any] | None = None
    judged: Judged = "answer"
    shares_grid: bool = False
    margins: bool = False
    needs_sites: bool = False


@dataclass(frozen=True)
class Output:
    """Where a run goes, and what it shows. A dry run only estimates its work.

    Attributes:
        is_kept: Whether the result outlives the run. A command with no folder only prints it.
    """

    folder: Path | None = None
    progress: bool = True
    keep_prompts: bool = False
    dry_run: bool = False
    is_kept: bool = True


@dataclass(frozen=True)
class Setup:
    """What an evaluator is opened from."""

    model: LocalModel | ServedModel
    task: TaskSpec
    scoring: Scoring = Scoring()


@dataclass(frozen=True)
class Run:
    """All that the runner is told, beside the jobs.

    Attributes:
        setup: ``None`` if the jobs need no model.
        command: The command line that repeats it.
        quotes_user: Whether that holds a user's text, and not only its file's name.
    """

    setup: Setup | None
    output: Output
    cluster: ClusterOptions
    command: str | None = None
    quotes_user: bool = False
