"""The options that experiments share."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import Field, JsonValue, field_validator, model_validator

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import (
    MAX_EXAMPLES,
    MAX_LENGTH,
    MAX_MODULUS,
    MAX_REPLY_TOKENS,
    MAX_SEED,
    MAX_VALUE_TOKENS,
    MAX_WORKERS,
)
from interp.common.options import UNSET, OneOrMany, Options, option
from interp.errors import InterpError
from interp.options.calls import read_call
from interp.readers.documents import Documents, read_documents
from interp.readers.items import Items, Shift, read_items
from interp.tasks.wording import Wording

Api = Literal["completions", "chat"]
NamedMetric = Literal["accuracy", "logprob", "logit-diff", "kl"]
Metric = Literal[NamedMetric, "custom"]
TaskName = Literal["text", "ids", "128k", "codes"]
# What an experiment scores: a teacher-forced answer, its first token, or a generated reply.
Judged = Literal["answer", "first token", "reply", None]
PaddingKind = Literal["prefix", "in-sequence"]
# The fastest first.
WeightMode = Literal["widened", "packed", "streamed"]
Weights = Literal["auto", WeightMode]
KernelMode = Literal["fused", "plain"]
Kernels = Literal["auto", KernelMode]

FEWEST_RECORDS = 3
# The options that go to ``interp.load``; that only a local model has; and only a needle suite.
PLACEMENT = ("device", "weights", "offload", "kernels", "revision")
LOCAL = (*PLACEMENT, "quantise", "interventions", "memory", "ray", "ray_workers", "ray_gpus")
NEEDLES = (
    *("task", "wording", "length", "records", "value_tokens"),
    *("padding", "vary_query", "text", "distance"),
)
_ONLY_NEEDLES = ("task", "records", "demos", "padding", "vary_query", "link", "end")
DIR = {"metavar": "DIR"}


class SuiteOptions(Options):
    """What a user or a checkpoint's card may say about the suite. ``None`` leaves it open."""

    title = "task"

    task: TaskName | None = option(
        None,
        "a needle suite as text, as raw ids or as the paper's 128k; codes of several tokens; or a "
        "file of your own items, in Python also a list or a DataFrame",
        {"metavar": "{text,ids,128k,codes,FILE}", "choices": None},
        usual="text if there is a tokenizer",
    )
    length: int | None = option(
        None, "tokens per prompt", usual="the card's, or to fit", ge=1, le=MAX_LENGTH
    )
    modulus: int = option(
        8, "the number of phases", UNSET, "the smallest stride, or 8", ge=2, le=MAX_MODULUS
    )
    records: int | None = option(
        None,
        "records per prompt",
        usual="the card's, or 16; 3 codes",
        ge=FEWEST_RECORDS,
        le=MAX_LENGTH,
    )
    value_tokens: int = option(6, "tokens in a code", UNSET, ge=1, le=MAX_VALUE_TOKENS)
    demos: int | None = Field(default=None, ge=0, le=MAX_LENGTH)
    padding: PaddingKind = option("prefix", "filler around the records, or among them", UNSET)
    vary_query: bool = option(False, "give each example's query another phase, and map both")
    link: str = ""
    end: str = "\n"
    seed: int = option(0, "decides the examples", UNSET, ge=0, le=MAX_SEED)


class OutputOptions(Options):
    title = "output"

    out: PathLike | None = option(
        None, "a folder for the rows and the figure; a rerun does only what is missing", DIR
    )
    progress: bool = option(True, "show progress on stderr", None)

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out).expanduser()


class ClusterOptions(Options):
    title = "Ray"

    ray: str | bool = option(
        False,
        "share the work out with Ray, on this machine or at a cluster's address",
        {"nargs": "?", "const": True, "metavar": "ADDRESS"},
    )
    ray_workers: int | None = option(
        None, "how many workers", usual="one for each GPU, or else each CPU", ge=1, le=MAX_WORKERS
    )
    ray_gpus: float | None = option(None, "GPUs for each worker", usual="1 if any", ge=0)

    @model_validator(mode="after")
    def _workers_need_ray(self) -> Self:
        if not self.ray and (
            self.ray_workers or (self.has("ray_gpus") and self.ray_gpus is not None)
        ):
            raise ValueError("ray_workers and ray_gpus go with ray")
        return self


class DeviceOptions(Options):
    title = "running"

    device: str | None = option(
        None, "cpu, cuda, cuda:1, mps, or auto for all", usual="cuda if there is one"
    )


class JobOptions(OutputOptions, ClusterOptions):
    """What the runner needs."""

    title = "running"

    dry_run: bool = option(False, "estimate the work, and do none")


class FileOptions(Options):
    title = "files"

    columns: dict[str, str] = option(
        {},
        "read a column under our name (in Python, a mapping); OURS= says that it is absent",
        {"name": "--column", "action": "append", "default": None, "metavar": "OURS=THEIRS"},
        usual="by the usual names",
    )
    encoding: str | None = option(None, "the file's encoding", usual="UTF-8, or else a guess")

    @field_validator("columns", mode="before")
    @classmethod
    def _from_pairs(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return given
        pairs = [given] if isinstance(given, str) else list(given or ())
        if odd := [pair for pair in pairs if "=" not in str(pair)]:
            raise ValueError(f"{odd[0]!r} is not OURS=THEIRS, such as question=input")
        return dict(pair.split("=", 1) for pair in pairs)

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> "FileOptions":
        return cls.parse({name: given[name] for name in cls.model_fields if name in given}, "")


class ServerOptions(Options):
    title = "server"

    served_model: str | None = option(None, "the server's name for it", usual="its only model")
    tokenizer: PathLike | None = option(None, "a Hugging Face id or folder", usual="that name")
    api: Api | None = option(None, "the route", usual="the one that fixes the phase best")
    key_env: str = option("OPENAI_API_KEY", "the environment variable with the key", UNSET)
    concurrency: int = option(4, "requests in flight", UNSET, ge=1, le=MAX_WORKERS)
    timeout: float = option(300, "seconds to wait for one reply", UNSET, gt=0, le=86_400)
    retries: int = option(8, "further tries of a request that fails", UNSET, ge=0, le=100)
    max_tokens: int | None = option(
        None, "the longest reply", usual="what the answer needs", ge=1, le=MAX_REPLY_TOKENS
    )
    extra_body: dict[str, JsonValue] | None = option(
        None, "further fields for every request; null takes one out", {"metavar": "JSON"}
    )

    @field_validator("extra_body", mode="before")
    @classmethod
    def _from_json(cls, given: Any) -> Any:
        body = json.loads(given) if isinstance(given, str) else given
        ours = ("model", "prompt", "messages", "stream", "max_tokens", "max_completion_tokens")
        if isinstance(body, dict) and (taken := [name for name in ours if name in body]):
            raise ValueError(f"{taken[0]} is set for each request: use its own option")
        return body


class ModelOptions(Options):
    title = "model"

    model: Any = option(
        None,
        "a bundled model's name, a checkpoint folder or a Hugging Face id; in Python also a hooked "
        "model; for measure, audit and filler also a server's URL",
        usual="default",
    )
    revision: str | None = option(None, "a branch, a tag or a commit of a Hugging Face id")
    weights: Weights | None = option(None, "how a V4 keeps them", usual="the fastest that fits")
    offload: PathLike | None = option(None, "a folder for weights that do not fit in memory", DIR)
    kernels: Kernels | None = option(
        None, "fused ones are for a DeepSeek or a Qwen on a GPU", usual="fused if they work here"
    )
    quantise: bool = option(False, "round a DeepSeek's cache and indexer as its reference does")
    memory: float | None = option(
        None, "gigabytes for a batch", {"metavar": "GB"}, "most of what is free", gt=0
    )
    interventions: Annotated[tuple[Any, ...], OneOrMany] = option(
        (),
        "in force for the whole run, such as \"CycleGates(1, where='L12')\"; there may be several",
        {"name": "--with", "action": "append", "default": None, "metavar": "INTERVENTION"},
    )

    @field_validator("interventions")
    @classmethod
    def _readable_calls(cls, given: tuple[Any, ...]) -> tuple[Any, ...]:
        for text in (each for each in given if isinstance(each, str)):
            read_call(text)
        return given


class RunOptions(SuiteOptions, FileOptions, ModelOptions, DeviceOptions, JobOptions, ServerOptions):
    """For an experiment that gives a model a task. ``own`` holds the items of a file."""

    title = "task"
    positional: ClassVar[tuple[str, ...]] = ("model",)
    rest = "options"
    # Whether it compares edits with a clean run.
    edits: ClassVar[bool] = False

    examples: int | None = option(
        None, "examples per phase", usual="100; 32 above 10M parameters", ge=1, le=MAX_EXAMPLES
    )
    metric: Metric = option(
        "accuracy",
        "what is compared: accuracy, logprob, logit-diff, or an edit's kl from the clean run; in "
        "Python also a function from final logits [prompt, vocab], and perhaps the prompts, to "
        "[prompt]",
        UNSET | {"choices": get_args(NamedMetric)},
    )
    metric_function: Callable[..., Any] | None = None
    wording: Wording | None = option(
        None, "a file with your own instruction, question or prose for 128k", {"metavar": "FILE"}
    )
    chat: bool = option(False, "put a file's plain prompts into the chat template")
    text: Documents | None = option(
        None,
        "make the task the copies in this ordinary text: a file, or a folder of .txt, .md "
        "and .py files; there may be several",
        {"action": "append", "metavar": "PATH"},
    )
    distance: int | None = option(
        None,
        "in text, take only copies from more than this many tokens back",
        usual="24, or the model's local window; 128 for a server",
        ge=1,
        le=MAX_LENGTH,
    )
    move: Literal["grid", "text"] | None = option(
        None,
        "get the phases by moving a scheme's grid under a fixed text, or by moving the text",
        usual="grid under a scheme, where the experiment allows it",
    )
    split: Literal["evaluation", "calibration"] = "evaluation"
    own: Items | None = None
    shift: Shift = "fact"

    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, given: dict[str, Any]) -> dict[str, Any]:
        given = dict(given)
        if (items := cls._items(given)) is not None:
            given.pop("task", None)
            given["own"] = items
        if not isinstance(text := given.get("text"), Documents | None):
            sources = text if isinstance(text, list | tuple) else [text]
            if not sources or not all(isinstance(each, str | os.PathLike) for each in sources):
                raise InterpError("text takes the paths of files or folders")
            given["text"] = read_documents(sources, given.get("encoding"))
        if callable(given.get("metric")):
            given |= {"metric": "custom", "metric_function": given["metric"]}
        if given.get("wording") is not None:
            given["wording"] = Wording.read(given["wording"])
        return given

    @classmethod
    def _items(cls, given: dict[str, Any]) -> Items | None:
        task = given.get("task")
        if isinstance(task, list | tuple) or hasattr(task, "columns"):
            return read_items(task, FileOptions.among(given).columns)
        if not isinstance(task, str | os.PathLike) or task in get_args(TaskName):
            return task if isinstance(task, Items) else None
        if not Path(task).expanduser().exists():
            names = ", ".join(get_args(TaskName))
            raise InterpError(f"task {os.fspath(task)!r} is neither a file nor one of {names}")
        files = FileOptions.among(given)
        return read_items(task, files.columns, files.encoding)

    @model_validator(mode="after")
    def _fit_the_task(self) -> Self:
        if self.metric == "custom" and self.metric_function is None:
            raise InterpError("for a metric of your own, give the function itself")
        if self.metric == "kl" and not self.edits:
            raise InterpError(
                "kl compares an edit with the clean run: use it in ablate or attribute"
            )
        if self.task != "128k":
            self.refuse(["wording"], f"goes with {spelled('task', '128k')}")
        if self.task == "codes":
            self.refuse(
                ["padding", "demos", "link", "end"], f"does not go with {spelled('task', 'codes')}"
            )
        else:
            self.refuse(["value_tokens"], f"goes with {spelled('task', 'codes')}")
        if self.text is not None:
            if self.own is not None:
                raise InterpError("text is a task of its own, and does not go with a file of items")
            self.refuse([*_ONLY_NEEDLES, "chat"], f"does not go with {spelled('text')}")
        elif self.is_suite:
            self.refuse(["chat"], "goes with a task that is a file")
        else:
            self.refuse(
                ["length", "records", "padding", "vary_query"], "is for needle suites, not a file"
            )
        return self

    @property
    def is_suite(self) -> bool:
        return self.own is None

    @property
    def judged(self) -> Judged:
        return "answer" if self.metric in ("accuracy", "logprob") else "first token"

    @property
    def can_move_grid(self) -> bool:
        return False

    @property
    def asks_for_needles(self) -> bool:
        return any(map(self.has, _ONLY_NEEDLES))

    @property
    def is_named(self) -> bool:
        """Whether the model is still to be loaded."""
        return isinstance(self.model, str | os.PathLike | None)

    def without_effect(self) -> dict[str, str]:
        if self.text is not None:
            return dict.fromkeys(["shift", "columns"], "on ordinary text")
        if self.is_suite:
            marks = ["link", "end"] if self.task == "ids" else []
            idle = dict.fromkeys(["shift", "columns", "encoding"], "on a needle suite")
            return idle | dict.fromkeys(marks, "on raw ids")
        idle = dict.fromkeys(["demos", "link", "end"], "on a task that is a file")
        if self.own is not None and all(item.filler for item in self.own.items):
            idle["shift"] = "on items that name their filler"
        if self.own is not None and (self.examples or 0) > len(self.own.items):
            idle["examples"] = f"past the file's {len(self.own.items)} item(s)"
        return idle

    def placement(self) -> dict[str, Any]:
        return self.model_dump(include=set(PLACEMENT), exclude_none=True)

    def with_loaded(self, model: object, **changes: object) -> Self:
        return self.model_copy(update=dict.fromkeys(PLACEMENT) | {"model": model} | changes)

    def suite(self) -> dict[str, Any]:
        """The suite's options that were given."""
        return {k: v for k, v in self.given().items() if k in SuiteOptions.model_fields}
