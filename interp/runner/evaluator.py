"""An evaluator is a model and a task, opened once. This is what local and served ones share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp.common.advice import spelled
from interp.common.limits import MAX_ROWS
from interp.common.progress import partway
from interp.errors import InterpError
from interp.kernels.geometry import Geometry
from interp.options.tasks import Subject, TaskSpec
from interp.options.values import Output, Scoring
from interp.results.base import CLEAN, Result
from interp.results.manifest import Identity, Manifest, Sample
from interp.results.measure import Measurement
from interp.results.store import KEY, resumed
from interp.runner.cost import Cost, Effort
from interp.runner.environment import library_versions
from interp.runner.haystacks import linked
from interp.runner.job import Job, MakeJob
from interp.runner.sample import Sampler
from interp.tasks.prompts import Task
from interp.tasks.queries import Query, Reply

# From some examples to their rows under every condition, in any order.
Rows = Callable[[range], Iterable[pd.DataFrame]]

_LARGEST_SHARD = 32
# Tokens times model width.
_SHARD_ELEMENTS = 1 << 22
# Under a moving grid, an example counts as this many prompts.
_GRID_PASSES = 4
# The layouts in which a row belongs to one prompt.
_BY_PROMPT = ("prompts", "tokens")


def clean_job(evaluator: "Evaluator") -> Job:
    return evaluator.job(Measurement, [CLEAN], partial(evaluator.recall, copies=1))


@dataclass(frozen=True, kw_only=True)
class Evaluator(ABC):
    """``dataclasses.replace`` gives another that shares its model, as for another task.

    Attributes:
        spec: What its task was built from.
        examples: How many of the task's are asked.
        shard_size: How many of those are saved together.
        scores: What its rows take from an answer of several tokens, if they score tokens.
        rounding: As for a job.
        grid: The windows of the smallest stride, if they are known.
    """

    subject: Subject
    spec: TaskSpec
    task: Task
    examples: int
    shard_size: int
    scoring: Scoring
    output: Output
    scores: Literal["whole answer", "first token"] | None = "whole answer"
    rounding: float | None = None
    grid: Geometry | None = None

    @abstractmethod
    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        """The greedy reply to each query."""

    @abstractmethod
    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        """Clean rows, from probabilities averaged over this many shifted copies of each prompt."""

    @abstractmethod
    def _about_model(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The model's fields of an identity, and of a manifest."""

    @abstractmethod
    def _cost(
        self, rows: Callable[[range], object], effort: Effort, shards: Sequence[range]
    ) -> Cost: ...

    def job(
        self,
        kind: type[Result],
        conditions: Sequence[str],
        rows: Rows,
        settings: Mapping[str, Any] = {},
        passes: float = 1,
        setup: int = 0,
        *,
        reply_tokens: int = 1,
        forking: float = 1,
        about: Mapping[str, Any] = {},
        labels: Mapping[str, Any] = {},
        check: MakeJob | None = clean_job,
    ) -> Job:
        """The job that fills a result of this kind with these rows.

        Args:
            settings: Whatever else decides the rows.
            passes: With ``setup``, ``reply_tokens`` and ``forking``, its ``Effort``.
            about: What its result needs to know of the model.
            labels: What its result needs of the user's own words.
        """
        if (count := len(conditions) * self.examples * self.task.modulus) > MAX_ROWS:
            raise InterpError(
                f"this run would make {count:,} rows, and the limit is {MAX_ROWS:,}: "
                f"lower {spelled('examples')}, or split it"
            )
        of_identity, of_manifest = self._about_model()
        identity = Identity(
            experiment=kind.experiment,
            layout=kind.layout,
            task=self._describe(self.task),
            conditions=tuple(conditions),
            settings=dict(settings) | of_identity.pop("settings", {}),
            shard_size=self.shard_size,
            **of_identity,
        )
        # A run of a file's first items can go on, unless its rows depend on the other items.
        saved, fewer = self.saved, None
        grows = saved is not None and saved.examples < self.examples and not setup
        if saved and grows and (first := self.task.first(saved.examples)):
            fewer = identity.model_copy(update={"task": self._describe(first)})
        manifest = Manifest(
            identity=identity,
            extends=fewer,
            examples=self.examples,
            haystacks=self.haystacks,
            metric=self.scoring.metric,
            about=dict(about),
            labels=dict(labels),
            shows_prompts=self.shows_prompts,
            model_name=self.subject.name,
            task_name=self.task.title,
            item_names=tuple(item.id for item in self.task.items),
            environment=of_manifest.pop("environment") | library_versions(),
            **of_manifest,
        )

        def counted(examples: range) -> Iterator[pd.DataFrame]:
            done = 0
            for part in rows(examples):
                if identity.layout in _BY_PROMPT:
                    done += len(part.drop_duplicates(KEY))
                    partway(done / len(conditions) / self.task.modulus)
                yield part

        def table(examples: range) -> pd.DataFrame:
            return _in_order(self._computed(counted, examples), identity)

        return Job(
            kind,
            manifest,
            lambda runs: ((examples, table(examples)) for examples in runs),
            partial(
                self._cost, table, Effort(len(conditions), passes, setup, reply_tokens, forking)
            ),
            self._sample,
            check,
            self.shards_at_once,
            self.rounding,
            self.links,
        )

    def asking(self, spec: TaskSpec) -> Self:
        """The same model, for a task whose results are not saved."""
        task, examples = spec.build(self.subject)
        output = replace(self.output, folder=None)
        return replace(self, spec=spec, task=task, examples=examples, output=output)

    @cached_property
    def saved(self) -> Manifest | None:
        """That of the run that is being resumed."""
        return resumed(self.output.folder)

    @cached_property
    def haystacks(self) -> tuple[int, ...]:
        """Each example's, if any two share one."""
        each = tuple(map(self.task.haystack, range(self.examples)))
        return each if len({*each}) < len(each) else ()

    @cached_property
    def links(self) -> frozenset[int]:
        return linked(self.haystacks)

    @property
    def shards_at_once(self) -> int:
        return 1

    @property
    def chats(self) -> bool:
        """Whether replies are turns of a chat."""
        return self.task.is_chat

    @property
    def shows_prompts(self) -> bool:
        return self.output.keep_prompts or not self.task.is_private

    @property
    def reads_text(self) -> bool:
        """Prompts of raw ids are not text, even if the model has a tokenizer."""
        name = self.spec.suite.get("task")
        return self.subject.tokenizer is not None and not (isinstance(name, str) and name == "ids")

    @cached_property
    def moves_grid(self) -> bool:
        return self.spec.moves_grid(self.subject)

    @property
    def offsets(self) -> range:
        """By which the grid is moved under each prompt."""
        return range(self.task.modulus if self.moves_grid else 1)

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """Add how each reply was computed."""
        return rows

    def with_grid(
        self, rows: pd.DataFrame, offset: NDArray, value: NDArray, answer: NDArray, wrong: NDArray
    ) -> pd.DataFrame:
        """Add how the grid meets each row's ``value``, which is its start and its stop.

        ``answer`` counts the answer's tokens, and ``wrong`` is the first wrong one of a miss.
        """
        if self.moves_grid:
            rows = rows.assign(offset=offset)
        if self.grid is None or not self._notes_straddling:
            return rows
        held, size = self.grid.held_from(value[:, 0] + offset), value[:, 1] - value[:, 0]
        return rows.assign(
            boundary=np.where(size > 0, held * (held < size), np.nan),
            first_wrong=np.where((rows.correct == 0) & (answer == size), wrong, np.nan),
        )

    @cached_property
    def _notes_straddling(self) -> bool:
        """Only where all conditions share the grid."""
        return self.scoring.shares_grid and self.task.has_long_values

    def _computed(self, rows: Rows, examples: range) -> list[pd.DataFrame]:
        return list(rows(examples))

    def _sample(self, rows: pd.DataFrame) -> Sample:
        tokenizer = self.subject.tokenizer if self.reads_text else None
        sampler = Sampler(self.task, tokenizer, self.moves_grid)
        return sampler.sample(rows, self.examples, self.shows_prompts)

    def _notes(self) -> list[str]:
        return ["The text was sent bare, with no chat markers"] if self._is_sent_bare() else []

    def _is_sent_bare(self) -> bool:
        """Whether chat messages reach the model as plain text."""
        words = self.subject.tokenizer
        return self.task.is_chat and words is not None and not words.has_template

    def _describe(self, task: Task) -> dict[str, Any]:
        described = dict(task.describe()) | ({"move": "grid"} if self.moves_grid else {})
        if notes := self._notes():
            described["notes"] = [*described.get("notes", ()), *notes]
        return described | dict(task.describe_scoring(self.scores))


def task_fields(spec: TaskSpec, subject: Subject, width: int, output: Output) -> dict[str, Any]:
    """The fields of an evaluator that its task decides, for a model of this width."""
    moves_grid = spec.moves_grid(subject)
    task, examples = spec.build(subject)
    each = width * task.length * (_GRID_PASSES if moves_grid else task.modulus)
    size = max(1, min(_LARGEST_SHARD, _SHARD_ELEMENTS // each))
    if subject.pressed:  # It gains nothing from batches, and each shard shows as progress.
        size = 1
    if task.items and (saved := resumed(output.folder)):  # More items may be longer ones.
        size = saved.identity.shard_size
    fields = {"subject": subject, "spec": spec, "output": output}
    return fields | {"task": task, "examples": examples, "shard_size": size}


def _in_order(parts: Sequence[pd.DataFrame], identity: Identity) -> pd.DataFrame:
    """One that does not depend on the batches."""
    rows = pd.concat(parts, ignore_index=True)
    if identity.layout not in _BY_PROMPT:
        return rows
    place = rows.condition.map({name: i for i, name in enumerate(identity.conditions)})
    return rows.iloc[np.lexsort((rows.phase, rows.example, place))].reset_index(drop=True)
