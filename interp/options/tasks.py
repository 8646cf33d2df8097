"""What a run's options say to ask: needles, a user's items, or the copies in a text."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.readers.documents import Documents, read_documents
from interp.readers.items import Items, read_items
from interp.tasks import long
from interp.tasks.codes import CodeSuite
from interp.tasks.copies import LEAST_DISTANCE, CopyTask
from interp.tasks.options import SuiteOptions, TaskName
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Task
from interp.tasks.suites import build_suite
from interp.tasks.templated import with_turns
from interp.tasks.tokenizer import Tokenizer
from interp.tasks.wording import Wording

if TYPE_CHECKING:
    from interp.options.shared import RunOptions

_ONLY_NEEDLES = ("task", "records", "demos", "padding", "vary_query", "link", "end")
# Text is more varied than a suite, and its prompts are short.
_COPIES_PER_EXAMPLE = 5


@dataclass(frozen=True)
class Subject:
    """What a task needs to know of the model that it is for.

    Attributes:
        card: The suite that the model was trained for, and any held-out ``text``.
        examples: How many to ask by default.
        chunk: That of the scheme in force, and ``stride`` the smallest that is known; else 0.
        saved_modulus: That of the run that is being resumed.
    """

    name: str
    tokenizer: Tokenizer | None
    vocabulary: int
    card: Mapping[str, Any]
    examples: int
    local_window: int
    chunk: int = 0
    stride: int = 0
    moves_grid: bool = False
    saved_modulus: int | None = None

    def reader_of(self, text: str, advice: str = "") -> Tokenizer:
        if self.tokenizer is None:
            raise InterpError(f"{text} is text, and {self.name} has no tokenizer{advice}")
        return self.tokenizer


class TaskSpec(ABC):
    @abstractmethod
    def check(self, options: "RunOptions") -> None:
        """Refuse the options of other tasks."""

    @abstractmethod
    def without_effect(self, options: "RunOptions") -> dict[str, str]: ...

    @abstractmethod
    def build(self, options: "RunOptions", model: Subject) -> tuple[Task, int]:
        """The task, and how many of its examples to ask."""

    def as_options(self) -> dict[str, Any]:
        """What has been read, for further runs."""
        return {}


@dataclass(frozen=True)
class NeedlesSpec(TaskSpec):
    """Unless needles are asked for, a model that was trained on text gets its held-out text."""

    wording: Wording | None

    @classmethod
    def read(cls, options: "RunOptions") -> Self:
        return cls(None if options.wording is None else Wording.read(options.wording))

    def check(self, options: "RunOptions") -> None:
        options.refuse(["chat"], "goes with a task that is a file")
        if options.task == "codes":
            why = f"does not go with {spelled('task', 'codes')}"
            options.refuse(["padding", "demos", "link", "end"], why)

    def without_effect(self, options: "RunOptions") -> dict[str, str]:
        marks = dict.fromkeys(["link", "end"] if options.task == "ids" else [], "on raw ids")
        return marks | dict.fromkeys(["shift", "columns", "encoding"], "on a needle suite")

    def build(self, options: "RunOptions", model: Subject) -> tuple[Task, int]:
        card, given = dict(model.card), options.suite()
        if (held_out := card.pop("text", None)) and not any(map(options.has, _ONLY_NEEDLES)):
            return TextSpec(read_documents(held_out, options.encoding)).build(options, model)
        options.refuse(["distance"], f"goes with {spelled('text')}")
        task: Task
        if options.task == "codes":
            tokenizer = model.reader_of("task codes", ": use task ids")
            suite = SuiteOptions.parse({"modulus": card.get("modulus", 8), **given}, "")
            # As it does under a moving grid, the cut should fall on every phase.
            task = CodeSuite(tokenizer, suite, vary_end=model.chunk > 1 and not model.moves_grid)
        else:
            task = build_suite(model.tokenizer, model.vocabulary, card, self.wording, **given)
        examples = long.EXAMPLES if options.task == "128k" else model.examples
        if options.vary_query:  # A quarter as many in each cell of the map.
            examples = task.modulus * examples // 4
        return task, options.examples or examples


@dataclass(frozen=True)
class ItemsSpec(TaskSpec):
    source: Items

    @classmethod
    def read(cls, options: "RunOptions") -> Self:
        task = options.task
        if isinstance(task, Items):
            return cls(task)
        is_table = isinstance(task, list | tuple) or hasattr(task, "columns")
        if not is_table and not Path(str(task)).expanduser().exists():
            names = ", ".join(get_args(TaskName))
            raise InterpError(f"task {str(task)[:200]!r} is neither a file nor one of {names}")
        return cls(read_items(task, options.columns, options.encoding))

    def check(self, options: "RunOptions") -> None:
        options.refuse(["text"], "does not go with a file of items")
        options.refuse(["distance"], f"goes with {spelled('text')}")
        sizes = ["length", "records", "padding", "vary_query"]
        options.refuse(sizes, "is for needle suites, not a file")

    def without_effect(self, options: "RunOptions") -> dict[str, str]:
        items = self.source.items
        idle = dict.fromkeys(["demos", "link", "end"], "on a task that is a file")
        if all(item.filler for item in items):
            idle["shift"] = "on items that name their filler"
        if (options.examples or 0) > len(items):
            idle["examples"] = f"past the file's {len(items)} item(s)"
        return idle

    def build(self, options: "RunOptions", model: Subject) -> tuple[Task, int]:
        source, words = self.source, model.reader_of(self.source.name)
        task = OwnTask(
            tuple(with_turns(x, words, options.chat) for x in source.items[: options.examples]),
            words,
            options.modulus if options.has("modulus") else options.items_modulus(model),
            options.shift,
            options.chat,
            options.seed,
            unmoved=model.moves_grid,
            whole_turn=model.chunk > 0,
            title=source.name,
            notes=source.notes,
        )
        task.require_one_fact()
        return task, task.size

    def as_options(self) -> dict[str, Any]:
        return {"task": self.source}


@dataclass(frozen=True)
class TextSpec(TaskSpec):
    documents: Documents

    @classmethod
    def read(cls, options: "RunOptions") -> Self:
        if isinstance(text := options.text, Documents):
            return cls(text)
        sources = text if isinstance(text, list | tuple) else [text]
        if not sources or not all(isinstance(each, str | os.PathLike) for each in sources):
            raise InterpError("text takes the paths of files or folders")
        return cls(read_documents(sources, options.encoding))

    def check(self, options: "RunOptions") -> None:
        why = f"does not go with {spelled('text')}, which is a task of its own"
        options.refuse([*_ONLY_NEEDLES, "chat"], why)

    def without_effect(self, options: "RunOptions") -> dict[str, str]:
        return dict.fromkeys(["shift", "columns"], "on ordinary text")

    def build(self, options: "RunOptions", model: Subject) -> tuple[Task, int]:
        sizes = {"modulus": options.modulus, **model.card, **options.suite()}
        task = CopyTask(
            self.documents,
            model.reader_of(self.documents.name),
            sizes["modulus"],
            options.distance or max(LEAST_DISTANCE, model.local_window),
            sizes.get("length") if "text" in model.card else options.length,
            options.seed,
            options.split,
        )
        if task.size < (options.examples or 0):
            warnings.warn(f"the text has only {task.size} copies to evaluate", stacklevel=2)
        return task, min(task.size, options.examples or _COPIES_PER_EXAMPLE * model.examples)

    def as_options(self) -> dict[str, Any]:
        return {"text": self.documents}
