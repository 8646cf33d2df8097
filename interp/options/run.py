"""The flat options of an experiment, and how they are parsed into values."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import model_validator

from interp.common.advice import spelled, uses_flags
from interp.common.limits import MAX_EXAMPLES, MAX_LENGTH
from interp.common.options import UNSET, option
from interp.errors import InterpError
from interp.options.command_line import command_line
from interp.options.shared import (
    LOCAL,
    OVER_HTTP,
    PLACEMENT,
    ClusterOptions,
    DeviceOptions,
    FileOptions,
    Judged,
    Metric,
    ModelOptions,
    NamedMetric,
    OutputOptions,
    ServerOptions,
)
from interp.options.tasks import ONLY_NEEDLES, ItemsSpec, NeedlesSpec, TaskSpec, TextSpec
from interp.options.values import (
    LocalModel,
    Output,
    ReplyFunction,
    Run,
    Scoring,
    ServedModel,
    Setup,
    is_served,
)
from interp.readers.documents import Documents, read_documents
from interp.readers.items import Items, Shift, write_items
from interp.tasks.options import SuiteOptions, TaskName
from interp.tasks.wording import Wording


class JobOptions(OutputOptions, ClusterOptions):
    """For whatever the runner runs. The options in ``quoting`` are a user's text itself."""

    title = "running"
    quoting: ClassVar[tuple[str, ...]] = ()

    dry_run: bool = option(False, "estimate the work, and do none")

    def parsed(self) -> Run:
        command = None if self.dry_run else command_line(self)
        quotes = any(map(self.has, self.quoting))
        return Run(self.setup(), self.output(), self.part(ClusterOptions), command, quotes)

    def setup(self) -> Setup | None:
        return None

    def output(self) -> Output:
        is_kept = self.folder is not None or not uses_flags()
        return Output(self.folder, self.progress, self.has("keep_prompts"), self.dry_run, is_kept)


class RunOptions(SuiteOptions, FileOptions, ModelOptions, DeviceOptions, JobOptions, ServerOptions):
    """For an experiment that gives a model a task."""

    title = "task"
    positional: ClassVar[tuple[str, ...]] = ("model",)
    rest = "options"
    # Whether it compares edits with a clean run.
    edits: ClassVar[bool] = False
    # Through how many strides a file's items move by default.
    strides: ClassVar[int] = 1

    task: Any = option(
        None,
        "the prompts, from a generated suite or a file of your own items; text and ids are "
        "key-value records of single tokens, as words or as raw ids; 128k is the paper's long "
        "test; codes has values of several tokens; in Python also a list or a DataFrame",
        {"metavar": "{text,ids,128k,codes,FILE}"},
        default_text="text, or ids with no tokenizer",
        accepts="PathLike | Sequence[Mapping[str, Any]] | DataFrame",
    )
    examples: int | None = option(
        None,
        "examples per phase",
        default_text="100; 32 above 10M parameters; 256 for 128k; all of a file",
        ge=1,
        le=MAX_EXAMPLES,
    )
    metric: Metric = option(
        "accuracy",
        "the score; logprob is the answer's log-probability, logit-diff its lead over the best "
        "other value, and kl an edit's divergence from the clean run; in Python also a function "
        "from final logits [prompt, vocab], and perhaps the prompts, to [prompt]",
        UNSET | {"choices": get_args(NamedMetric)},
        accepts="str | Callable[..., Any]",
    )
    metric_function: Callable[..., Any] | None = None
    wording: Any = option(
        None,
        "a TOML, JSON or YAML file with your own instruction, question or prose for 128k",
        {"metavar": "FILE"},
        accepts="PathLike | Mapping[str, str]",
    )
    chat: bool = option(False, "put plain prompts of your own into the model's chat template")
    text: Any = option(
        None,
        "test on ordinary text, by the tokens that repeat an earlier pair (copies); a file, or a "
        "folder of .txt, .md and .py files; there may be several",
        {"action": "append", "metavar": "PATH"},
        accepts="PathLike | Sequence[PathLike]",
    )
    distance: int | None = option(
        None,
        "in text, take only copies from more than this many tokens back",
        default_text="24, or the model's local window; 128 for a server",
        ge=1,
        le=MAX_LENGTH,
    )
    half: int | None = option(
        None,
        "ask only half 1 or 2 of a file's documents, or of a text's copies: one to choose on, and "
        "one to test on",
        {"metavar": "{1,2}"},
        ge=1,
        le=2,
    )
    move: Literal["grid", "text"] | None = option(
        None,
        "get the phases by moving the grid of a scheme, such as ChunkKV, under a fixed text, or "
        "by moving the text",
        default_text="grid under a scheme, where the experiment allows it",
    )
    keep_prompts: bool = option(False, "save excerpts of your own text or items, for the explorer")
    shift: Shift = "fact"

    @model_validator(mode="before")
    @classmethod
    def _own_metric(cls, given: dict[str, Any]) -> dict[str, Any]:
        if callable(metric := given.get("metric")):
            return given | {"metric": "custom", "metric_function": metric}
        return given

    @model_validator(mode="after")
    def _metric_fits(self) -> Self:
        if self.metric == "custom" and self.metric_function is None:
            raise InterpError("for a metric of your own, give the function itself")
        if self.metric == "kl" and not self.edits:
            raise InterpError(
                "kl compares an edit with the clean run: use it in ablate or attribute"
            )
        return self

    @property
    def judged(self) -> Judged:
        return "answer" if self.metric in ("accuracy", "logprob") else "first token"

    @property
    def can_move_grid(self) -> bool:
        return False

    def setup(self) -> Setup:
        judged = self.judged
        needs_sites = judged is not None and not self.servers
        scoring = Scoring(
            self.metric, self.metric_function, judged, self.can_move_grid, needs_sites
        )
        return Setup(self._model(), self.task_spec, scoring)

    def _model(self) -> LocalModel | ServedModel:
        if self.servers and is_served(self.model):
            kind = "a function" if isinstance(self.model, ReplyFunction) else "a server"
            self.refuse(LOCAL, f"is for a local model, not {kind}")
            if self.metric_function is not None:
                raise InterpError(f"{kind} gives no logits for a metric of your own")
            if not isinstance(self.model, ReplyFunction):
                return ServedModel(self.model, self.part(ServerOptions))
            if self.metric != "accuracy":
                raise InterpError("a function gives no probabilities: use metric accuracy")
            return ServedModel(self.model, ServerOptions(max_tokens=self.max_tokens))
        of_server = (name for name, title in self.advertised().items() if title == "server")
        self.refuse(of_server, "goes with a model that is a server's URL")
        placement = self.model_dump(include=set(PLACEMENT), exclude_none=True)
        return LocalModel(self.model, placement, self.interventions, self.quantise, self.memory)

    @cached_property
    def task_spec(self) -> TaskSpec:
        """Its files are read once. Options of other tasks are refused."""
        for name, suite in (("wording", "128k"), ("value_tokens", "codes")):
            if not (isinstance(self.task, str) and self.task == suite):
                self.refuse([name], f"goes with {spelled('task', suite)}")
        shared: dict[str, Any] = {
            "suite": self._suite(),
            "examples": self.examples,
            "half": self.half,
            "move": self.move,
            "fixed_grid": self._fixed_grid(),
        }
        if (items := self.items()) is not None:
            self.refuse(["text"], "does not go with a file of items")
            self.refuse(["distance"], f"goes with {spelled('text')}")
            sizes = ["length", "records", "questions", "padding", "vary_query"]
            self.refuse(sizes, "is for needle suites, not a file")
            return ItemsSpec(
                source=items, shift=self.shift, chat=self.chat, strides=self.strides, **shared
            )
        shared |= {"distance": self.distance, "encoding": self.encoding}
        if self.text is not None:
            why = f"does not go with {spelled('text')}, which is a task of its own"
            self.refuse([*ONLY_NEEDLES, "chat"], why)
            return TextSpec(documents=self._documents(), **shared)
        self.refuse(["chat"], "goes with a task that is a file")
        if self.task == "codes":
            why = f"does not go with {spelled('task', 'codes')}"
            self.refuse(["padding", "demos", "link", "end"], why)
        wording = None if self.wording is None else Wording.read(self.wording)
        return NeedlesSpec(wording=wording, **shared)

    def save_items(self) -> None:
        """Those that it made of other options, for the ``task`` of other commands."""
        if self.folder and not self.dry_run and isinstance(self.task_spec, ItemsSpec):
            write_items(self.task_spec.source, self.folder)

    def items(self) -> Items | None:
        """The user's own, if they are the task."""
        task = self.task
        is_suite = task is None or (isinstance(task, str) and task in get_args(TaskName))
        if is_suite or self.text is not None:
            return None
        if isinstance(task, Items):
            return task
        is_table = isinstance(task, list | tuple) or hasattr(task, "columns")
        if not is_table and not Path(str(task)).expanduser().exists():
            names = ", ".join(get_args(TaskName))
            raise InterpError(f"task {str(task)[:200]!r} is neither a file nor one of {names}")
        from interp.readers.layouts import read_items  # Only now, since it loads pandas.

        return read_items(task, self.columns, self.encoding)

    def _suite(self) -> dict[str, Any]:
        return self.part(SuiteOptions).given()

    def _documents(self) -> Documents:
        if isinstance(self.text, Documents):
            return self.text
        sources = self.text if isinstance(self.text, list | tuple) else [self.text]
        if not sources or not all(isinstance(each, str | os.PathLike) for each in sources):
            raise InterpError("text takes the paths of files or folders")
        return read_documents(sources, self.encoding)

    def _fixed_grid(self) -> str:
        if not self.can_move_grid:
            return "is for measure, ablate, specialize, audit and attribute's method selection"
        if self.vary_query or self.shift != "fact":
            return f"goes with neither {spelled('vary_query', True)} nor {spelled('shift')}"
        return ""

    def without_effect(self) -> dict[str, str]:
        is_function = isinstance(self.model, ReplyFunction)
        return self._idle_on_task() | dict.fromkeys(OVER_HTTP * is_function, "on a function")

    def _idle_on_task(self) -> dict[str, str]:
        spec = self.task_spec
        if isinstance(spec, NeedlesSpec):
            marks = dict.fromkeys(["link", "end"] if self.task == "ids" else [], "on raw ids")
            return marks | dict.fromkeys(["shift", "columns", "encoding"], "on a needle suite")
        if isinstance(spec, TextSpec):
            return dict.fromkeys(["shift", "columns"], "on ordinary text")
        idle = dict.fromkeys(["demos", "link", "end"], "on a task that is a file")
        if all(item.filler for item in spec.source.items):
            idle["shift"] = "on items that name their filler"
        if (self.examples or 0) > (count := len(spec.source.items)):
            idle["examples"] = f"past the file's {count} item(s)"
        return idle
