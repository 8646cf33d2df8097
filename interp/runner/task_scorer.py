"""What a local model and a served one have in common. This imports no torch."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp.common.advice import spelled
from interp.common.limits import MAX_ROWS
from interp.errors import InterpError
from interp.options.shared import RunOptions
from interp.options.tasks import Subject
from interp.results.manifest import FILE, FLOOR, FORMAT_VERSION, Identity, Manifest, Sample
from interp.runner.environment import library_versions
from interp.runner.job import Job, Scorer
from interp.runner.sample import Sampler
from interp.tasks.prompts import Task
from interp.tasks.queries import Query, Reply

if TYPE_CHECKING:
    from interp.kernels.geometry import Geometry

_LARGEST_SHARD = 32
# Tokens times model width.
_SHARD_ELEMENTS = 1 << 22
# Under a moving grid, an example counts as this many prompts.
_GRID_PASSES = 4


class TaskScorer(Scorer):
    """A model, a task and the shared options, with every default filled in."""

    def __init__(self, options: RunOptions, model: Subject) -> None:
        self.options, self.name, folder = options, model.name, options.folder
        saved = Manifest.read(folder) if folder and (folder / FILE).exists() else None
        self.saved = saved if saved and saved.version == FORMAT_VERSION else None
        # Prompts of raw ids are not text, even if the model has a tokenizer.
        self.tokenizer = None if options.named_suite == "ids" else model.tokenizer
        self.moves_grid = _moves_grid(options, model.chunk)
        modulus = self.saved.modulus if self.saved else None
        model = replace(model, moves_grid=self.moves_grid, saved_modulus=modulus)
        self.task, self.examples = options.task_spec.build(options, model)

    @abstractmethod
    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        """The greedy reply to each query."""

    @abstractmethod
    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        """Clean rows, from probabilities averaged over this many shifted copies of each prompt."""

    def sample(self, rows: pd.DataFrame) -> Sample:
        return Sampler(self, None).sample(rows)

    def for_control(self, name: str) -> Self:
        """The same model, on the prompts of one of ``CONTROLS``."""
        task: Any = self.task
        other = copy(self)
        other.task = task.without_sources() if name == FLOOR else task.with_query_varied()
        return other

    @property
    def chats(self) -> bool:
        """Whether replies are turns of a chat."""
        return self.task.is_chat

    @property
    def shows_prompts(self) -> bool:
        return self.options.keep_prompts or not self.task.is_private

    @property
    def offsets(self) -> range:
        """By which the grid is moved under each prompt."""
        return range(self.task.modulus if self.moves_grid else 1)

    @property
    def grid(self) -> "Geometry | None":
        """The windows of the smallest stride, if they are known and all such layers share them."""
        return None

    @cached_property
    def notes_straddling(self) -> bool:
        """Only where all conditions share the grid."""
        if self.grid is None or not self.options.can_move_grid:
            return False
        return self.task.has_long_values

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """Add who computed each row, if that is a server."""
        return rows

    def with_grid(
        self, rows: pd.DataFrame, offset: NDArray, value: NDArray, answer: NDArray, wrong: NDArray
    ) -> pd.DataFrame:
        """Add how the grid meets each row's ``value``, which is its start and its stop.

        ``answer`` counts the answer's tokens, and ``wrong`` is the first wrong one of a miss.
        """
        if self.moves_grid:
            rows = rows.assign(offset=offset)
        if self.grid is None or not self.notes_straddling:
            return rows
        held, size = self.grid.held_from(value[:, 0] + offset), value[:, 1] - value[:, 0]
        return rows.assign(
            boundary=np.where(size > 0, held * (held < size), np.nan),
            first_wrong=np.where((rows.correct == 0) & (answer == size), wrong, np.nan),
        )

    def _notes(self) -> list[str]:
        return ["The text was sent bare, with no chat markers"] if self._is_sent_bare() else []

    def _describe(self, task: Task, job: Job) -> dict[str, Any]:
        described = dict(task.describe()) | ({"move": "grid"} if self.moves_grid else {})
        if notes := self._notes():
            described["notes"] = [*described.get("notes", ()), *notes]
        return described | dict(task.describe_scoring(job.scores))

    def _is_sent_bare(self) -> bool:
        """Whether chat messages reach the model as plain text."""
        return self.task.is_chat and self.tokenizer is not None and not self.tokenizer.has_template

    def _shard_size(self, width: int) -> int:
        if self.saved is not None and self.task.items:
            return self.saved.identity.shard_size  # More items may be longer ones.
        passes = _GRID_PASSES if self.moves_grid else self.task.modulus
        example = width * self.task.length * passes
        return max(1, min(_LARGEST_SHARD, _SHARD_ELEMENTS // example))

    def _manifest(self, job: Job, identity: Mapping[str, Any], **more: Any) -> Manifest:
        if (count := len(job.conditions) * self.examples * self.task.modulus) > MAX_ROWS:
            raise InterpError(
                f"this run would make {count:,} rows, and the limit is {MAX_ROWS:,}: "
                f"lower {spelled('examples')}, or split it"
            )
        task, saved = self.task, self.saved
        whole = Identity(
            experiment=job.kind.experiment,
            layout=job.kind.layout,
            task=self._describe(self.task, job),
            conditions=tuple(job.conditions),
            settings=dict(job.settings),
            **identity,
        )
        # A run of a file's first items can go on, unless its rows depend on the other items.
        grows = saved is not None and saved.examples < self.examples and not job.setup
        if saved and grows and (first := task.first(saved.examples)):
            more["extends"] = whole.model_copy(update={"task": self._describe(first, job)})
        return Manifest(
            identity=whole,
            examples=self.examples,
            metric=self.options.metric,
            about=dict(job.about),
            labels=dict(job.labels),
            shows_prompts=self.shows_prompts,
            model_name=self.name,
            task_name=task.title,
            item_names=tuple(item.id for item in task.items),
            environment=more.pop("environment") | library_versions(),
            **more,
        )


def _moves_grid(options: RunOptions, chunk: int) -> bool:
    against = ""
    if chunk < 2:
        against = (
            "needs a local model under a scheme with chunks, such as "
            f"{spelled('interventions', 'ChunkKV')}"
        )
    elif not options.can_move_grid:
        against = "is for measure, ablate, specialize, audit and attribute's method selection"
    elif options.vary_query or options.shift != "fact":
        against = f"goes with neither {spelled('vary_query', True)} nor {spelled('shift')}"
    elif options.has("modulus") and options.modulus % chunk:
        against = f"needs a modulus that is a multiple of the chunk, {chunk}"
    if against and options.move == "grid":
        raise InterpError(f"{spelled('move', 'grid')} {against}: use {spelled('move', 'text')}")
    return not against and options.move != "text"
