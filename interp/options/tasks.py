"""What a run is to ask: needles, a user's items, or the copies in a text."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS
from interp.errors import InterpError
from interp.readers.documents import Documents, read_documents
from interp.readers.items import Item, Items, Shift
from interp.tasks import long
from interp.tasks.codes import CodeSuite
from interp.tasks.copies import LEAST_DISTANCE, CopyTask
from interp.tasks.options import SuiteOptions
from interp.tasks.own import OwnTask, half_of
from interp.tasks.prompts import Split, Task
from interp.tasks.suites import build_suite
from interp.tasks.templated import with_turns
from interp.tasks.tokenizer import Tokenizer
from interp.tasks.wording import Wording

ONLY_NEEDLES = ("task", "records", "questions", "demos", "padding", "vary_query", "link", "end")
_USUAL_MODULUS = 8
# Text is more varied than a suite, and its prompts are short.
_COPIES_PER_EXAMPLE = 5


@dataclass(frozen=True)
class Subject:
    """What a task needs to know of the model that it is for.

    Attributes:
        card: The suite that the model was trained for, and any held-out ``text``.
        examples: How many to ask by default.
        chunk: That of the scheme in force, and ``stride`` the smallest that is known; else 0.
        pressed: Whether a press takes part. Its grid cannot be moved.
    """

    name: str
    tokenizer: Tokenizer | None
    vocabulary: int
    card: Mapping[str, Any]
    examples: int
    local_window: int
    chunk: int = 0
    stride: int = 0
    pressed: bool = False

    def reader_of(self, text: str, advice: str = "") -> Tokenizer:
        if self.tokenizer is None:
            raise InterpError(f"{text} is text, and {self.name} has no tokenizer{advice}")
        return self.tokenizer


@dataclass(frozen=True, kw_only=True)
class _Spec:
    """Each kind's ``build`` gives the task, and how many of its examples to ask.

    Attributes:
        suite: Those of ``SuiteOptions`` that were given.
        half: Which half of the items or copies to keep to, if any.
        move: How the phases are to come about, if that was said.
        fixed_grid: Why the grid cannot be moved, whatever the model; empty if it can.
    """

    suite: Mapping[str, Any] = field(default_factory=dict)
    examples: int | None = None
    split: Split = "evaluation"
    half: int | None = None
    move: Literal["grid", "text"] | None = None
    fixed_grid: str = ""

    @property
    def seed(self) -> int:
        return int(self.suite.get("seed", 0))

    def moves_grid(self, model: Subject) -> bool:
        against = self.fixed_grid
        if model.pressed:
            against = "does not go with a press, which takes no offset"
        elif model.chunk < 2:
            scheme = spelled("interventions", "ChunkKV")
            against = f"needs a local model under a scheme with chunks, such as {scheme}"
        elif not against and self.suite.get("modulus", 0) % model.chunk:
            against = f"needs a modulus that is a multiple of the chunk, {model.chunk}"
        if against and self.move == "grid":
            raise InterpError(f"{spelled('move', 'grid')} {against}: use {spelled('move', 'text')}")
        return not against and self.move != "text"


@dataclass(frozen=True, kw_only=True)
class TextSpec(_Spec):
    """With no ``documents``, the model's own held-out text."""

    documents: Documents | None = None
    distance: int | None = None
    encoding: str | None = None

    def build(self, model: Subject) -> tuple[Task, int]:
        documents = self.documents or read_documents(model.card["text"], self.encoding)
        sizes = {"modulus": _USUAL_MODULUS, **model.card, **self.suite}
        task = CopyTask(
            documents,
            model.reader_of(documents.name),
            sizes["modulus"],
            self.distance or max(LEAST_DISTANCE, model.local_window),
            (sizes if "text" in model.card else self.suite).get("length"),
            self.seed,
            self.split,
            self.half,
        )
        if task.size < (self.examples or 0):
            warnings.warn(f"the text has only {task.size} copies to evaluate", stacklevel=2)
        return task, min(task.size, self.examples or _COPIES_PER_EXAMPLE * model.examples)


@dataclass(frozen=True, kw_only=True)
class NeedlesSpec(TextSpec):
    """Unless needles are asked for, a model that was trained on text gets its held-out text."""

    wording: Wording | None = None

    def build(self, model: Subject) -> tuple[Task, int]:
        card, name = dict(model.card), self.suite.get("task")
        is_asked = any(self.suite.get(option, False) is not False for option in ONLY_NEEDLES)
        if card.pop("text", None) and not is_asked:
            return super().build(model)
        if self.distance is not None:
            raise InterpError(f"{spelled('distance')} goes with {spelled('text')}")
        if self.half is not None:
            raise InterpError(
                f"{spelled('half')} is for a file or a text: a suite gives other examples with "
                f"another {spelled('seed')}"
            )
        task: Task
        if name == "codes":
            tokenizer = model.reader_of("task codes", ": use task ids")
            sizes = {"modulus": card.get("modulus", _USUAL_MODULUS), **self.suite}
            # As it does under a moving grid, the cut should fall on every phase.
            vary_end = model.chunk > 1 and not self.moves_grid(model)
            task = CodeSuite(tokenizer, SuiteOptions.parse(sizes, ""), vary_end, model.local_window)
        else:
            task = build_suite(
                model.tokenizer,
                model.vocabulary,
                card,
                self.wording,
                model.local_window,
                **self.suite,
            )
        examples = long.EXAMPLES if name == "128k" else model.examples
        if self.suite.get("vary_query"):  # A quarter as many in each cell of the map.
            examples = task.modulus * examples // 4
        return task, self.examples or examples


@dataclass(frozen=True, kw_only=True)
class ItemsSpec(_Spec):
    """Unless a modulus is given, the text moves through this many ``strides``."""

    source: Items
    shift: Shift = "fact"
    chat: bool = False
    strides: int = 1

    def build(self, model: Subject) -> tuple[Task, int]:
        source, words = self.source, model.reader_of(self.source.name)
        modulus, unmoved = model.card.get("modulus") or _USUAL_MODULUS, self.moves_grid(model)
        if not unmoved and 0 < self.strides * model.stride <= MAX_MODULUS:
            modulus = self.strides * model.stride
        items: Iterable[Item] = (with_turns(x, words, self.chat) for x in source.items)
        if self.half is not None:
            items = half_of([*items], self.half)
        task = OwnTask(
            tuple(islice(items, self.examples)),
            words,
            self.suite.get("modulus", modulus),
            self.shift,
            self.chat,
            self.seed,
            unmoved=unmoved,
            whole_turn=model.chunk > 0,
            title=source.name,
            notes=source.notes + (f"Only half {self.half} is asked",) * bool(self.half),
        )
        task.require_one_fact()
        return task, task.size


TaskSpec = NeedlesSpec | ItemsSpec | TextSpec
