"""What a local model and a served one have in common. This imports no torch."""

import warnings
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
from interp.common.limits import MAX_MODULUS, MAX_ROWS
from interp.errors import InterpError
from interp.options.shared import RunOptions, SuiteOptions
from interp.readers.documents import read_documents
from interp.results.manifest import FILE, FLOOR, Identity, Manifest
from interp.runner.environment import library_versions
from interp.runner.job import Job, Scorer
from interp.tasks import long
from interp.tasks.codes import CodeSuite
from interp.tasks.copies import LEAST_DISTANCE, CopyTask
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Task
from interp.tasks.queries import Query, Reply
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import Tokenizer

if TYPE_CHECKING:
    from interp.kernels.geometry import Geometry

_LARGEST_SHARD = 32
# Text is more varied than a suite, and its prompts are short.
_COPIES_PER_EXAMPLE = 5
# Tokens times model width.
_SHARD_ELEMENTS = 1 << 22
# Under a moving grid, an example counts as this many prompts.
_GRID_PASSES = 4


class TaskScorer(Scorer):
    """A model, a task and the shared options, with every default filled in."""

    def __init__(
        self,
        options: RunOptions,
        name: str,
        tokenizer: Tokenizer | None,
        vocabulary: int,
        card: Mapping[str, Any],
        usual_examples: int,
        local_window: int,
        chunk: int = 0,
        stride: int = 0,
    ) -> None:
        """``chunk`` is that of the scheme in force, and ``stride`` the smallest that is known."""
        self.options, self.name, folder = options, name, options.folder
        self.saved = Manifest.read(folder) if folder and (folder / FILE).exists() else None
        # Prompts of raw ids are not text, even if the model has a tokenizer.
        self.tokenizer = None if options.task == "ids" else tokenizer
        self.task: Task
        card, self.text = dict(card), options.text
        if (
            (held_out := card.pop("text", None))
            and options.is_suite
            and not options.asks_for_needles
        ):
            self.text = self.text or read_documents(held_out, options.encoding)
        if self.text is None:
            options.refuse(["distance"], f"goes with {spelled('text')}")
        self.moves_grid = _moves_grid(options, chunk)
        if self.text is not None:
            if tokenizer is None:
                raise InterpError(f"{self.text.name} is text, and {name} has no tokenizer")
            sizes = {"modulus": options.modulus, **(card if held_out else {}), **options.suite()}
            modulus = {**sizes, **card, **options.suite()}["modulus"]
            distance = options.distance or max(LEAST_DISTANCE, local_window)
            self.task = CopyTask(
                self.text,
                tokenizer,
                modulus,
                distance,
                sizes.get("length"),
                options.seed,
                options.split,
            )
        elif options.task == "codes":
            if tokenizer is None:
                raise InterpError(f"task codes is text, and {name} has no tokenizer: use task ids")
            suite = SuiteOptions.parse({"modulus": card.get("modulus", 8), **options.suite()}, "")
            # As it does under a moving grid, the cut should fall on every phase.
            self.task = CodeSuite(tokenizer, suite, vary_end=chunk > 1 and not self.moves_grid)
        elif options.own is None:
            self.task = build_suite(tokenizer, vocabulary, card, options.wording, **options.suite())
        elif tokenizer is None:
            raise InterpError(f"{options.own.name} is text, and {name} has no tokenizer")
        else:
            modulus = self._items_modulus(card.get("modulus"), stride)
            items = options.own.items[: options.examples]
            how = options.shift, options.chat, options.seed
            self.task = OwnTask(items, tokenizer, modulus, *how, self.moves_grid, chunk > 0)
        usual = long.EXAMPLES if options.task == "128k" else usual_examples
        if options.vary_query:  # A quarter as many in each cell of the map.
            usual = self.task.modulus * usual // 4
        self.examples = self.task.size or options.examples or usual
        if self.text is not None:
            self.examples = min(self.examples, options.examples or _COPIES_PER_EXAMPLE * usual)
            if self.examples < (options.examples or 0):
                warnings.warn(f"the text has only {self.examples} copies to evaluate", stacklevel=2)

    def _items_modulus(self, usual: int | None, stride: int) -> int:
        """Within one stride a trend cannot be told from a period, so an audit takes two."""
        options = self.options
        if options.has("modulus"):
            return options.modulus
        if options.judged != "reply" or self.moves_grid or not 0 < 2 * stride <= MAX_MODULUS:
            return usual or options.modulus
        saved = self.saved.identity.task if self.saved else {}
        return int(saved.get("modulus", 2 * stride))

    @abstractmethod
    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        """The greedy reply to each query."""

    @abstractmethod
    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        """Clean rows, from probabilities averaged over this many shifted copies of each prompt."""

    def for_control(self, name: str) -> Self:
        """The same model, on the prompts of one of ``CONTROLS``."""
        task: Any = self.task
        other = copy(self)
        other.task = task.without_sources() if name == FLOOR else task.with_query_varied()
        return other

    @property
    def chats(self) -> bool:
        """Whether replies are turns of a chat."""
        return isinstance(self.task, OwnTask) and self.task.is_chat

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
        """Only where all conditions share the grid. A folder that lacks the columns keeps so."""
        task = self.task
        is_old = self.saved is not None and "straddling" not in self.saved.about
        if self.grid is None or is_old or not self.options.can_move_grid:
            return False
        if isinstance(task, CodeSuite):
            return self.options.value_tokens > 1
        return isinstance(task, OwnTask) and task.has_long_values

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
        notes = list(self.options.own.notes if self.options.own else ())
        if self._is_sent_bare():
            notes.append("The text was sent bare, with no chat markers")
        return notes

    def _describe(self, task: Task, job: Job) -> dict[str, Any]:
        described = dict(task.describe()) | ({"move": "grid"} if self.moves_grid else {})
        if notes := self._notes():
            described["notes"] = [*described.get("notes", ()), *notes]
        if job.scores and isinstance(task, OwnTask) and task.has_long_answers:
            described["scores"] = job.scores
        if isinstance(task, OwnTask):
            described |= task.revised(job.scores)
        return described

    def _is_sent_bare(self) -> bool:
        """Whether chat messages reach the model as plain text."""
        task = self.task
        return isinstance(task, OwnTask) and task.is_chat and not task.tokenizer.has_template

    def _shard_size(self, width: int) -> int:
        if self.saved is not None and isinstance(self.task, OwnTask):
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
        own, saved = self.options.own, self.saved
        whole = Identity(
            experiment=job.kind.experiment,
            layout=job.kind.layout,
            task=self._describe(self.task, job),
            conditions=tuple(job.conditions),
            settings=dict(job.settings),
            **identity,
        )
        # A run of a file's first items can go on, unless its rows depend on the other items.
        if (
            isinstance(self.task, OwnTask)
            and saved
            and saved.examples < self.examples
            and not job.setup
        ):
            first = replace(self.task, items=self.task.items[: saved.examples])
            more["extends"] = whole.model_copy(update={"task": self._describe(first, job)})
        return Manifest(
            identity=whole,
            examples=self.examples,
            metric=self.options.metric,
            about=dict(job.about) | ({"straddling": True} if self.notes_straddling else {}),
            model_name=self.name,
            task_name=getattr(own or self.text, "name", ""),
            item_names=() if own is None else tuple(i.id for i in own.items[: self.examples]),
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
