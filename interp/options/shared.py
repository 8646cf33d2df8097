"""The options that all experiments share. They are checked before anything slow is loaded."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, get_args

from pydantic import Field, model_validator

from interp.common.limits import MAX_EXAMPLES, MAX_LENGTH, MAX_MODULUS, MAX_SEED, MAX_WORKERS
from interp.common.schema import Schema
from interp.errors import InterpError
from interp.options.wording import Wording
from interp.readers.items import Items, Shift, read_items

Api = Literal["completions", "chat"]
Metric = Literal["accuracy", "logprob", "logit-diff"]
TaskName = Literal["text", "ids", "128k"]
PaddingKind = Literal["prefix", "in-sequence"]
# The fastest first.
WeightMode = Literal["widened", "packed", "streamed"]
Weights = Literal["auto", WeightMode]

FEWEST_RECORDS = 3
# The options that go to ``interp.load``.
PLACEMENT = ("device", "weights", "offload")


class Options(TypedDict, total=False):
    """Keyword arguments of every experiment. ``None`` stands for the default.

    Attributes:
        task: ``"text"``, raw ``"ids"``, the paper's ``"128k"``, or a file of your own items.
            Default: text if it can be.
        wording: Your own ``instruction``, ``question`` or ``prose`` for ``"128k"``: a mapping, or
            a TOML, JSON or YAML file.
        chat: Put a file's plain prompts into the chat template, as a user's message.
        examples: Examples per phase. Default: 100, or 32 above 10 million parameters.
        length: Tokens in each prompt. Default: the card's, else what the records need.
        modulus: The number of phases. Default: the smallest stride above 1, or 8.
        records: Key-value records in each prompt. Default: the card's, else 16 or what fits.
        padding: Filler around the records (``"prefix"``) or among them (``"in-sequence"``).
        metric: ``"accuracy"``, ``"logprob"`` or ``"logit-diff"``.
        seed: Decides the examples.
        quantise: Round a DeepSeek model's cache and indexer, as its reference does.
        device: Where to load a model that is given by name.
        weights: How such a model, if it is a V4, keeps its weights; see ``interp.load``.
        offload: A folder for the weights of such a model that do not fit in memory.
        out: A folder for the rows and the figure. A rerun does only what is missing.
        progress: Show a progress bar on stderr.
        memory: Gigabytes that a batch may take. Default: most of what is free.
        ray: Run the shards on Ray: ``True`` for this machine, or a cluster's address.
        ray_workers: How many workers. Default: as many as the GPUs, or else the CPUs, allow.
        ray_gpus: GPUs for each worker. Default: 1 if the cluster has any.
        served_model: A server's name for the model. Default: its only one.
        tokenizer: That model's tokenizer, as for ``interp.load``. Default: ``served_model``.
        api: ``"completions"`` or ``"chat"``. Default: whichever fixes the phase best.
        key_env: The environment variable with the server's key. Default: ``OPENAI_API_KEY``.
        concurrency: Requests in flight. Default: 4.
        timeout: Seconds to wait for one reply. Default: 300.
        retries: Further tries of a request that fails. Default: 8.
    """

    task: str | os.PathLike[str] | Items | None
    wording: str | os.PathLike[str] | Mapping[str, str] | None
    chat: bool
    examples: int | None
    length: int | None
    modulus: int | None
    records: int | None
    padding: PaddingKind | None
    metric: Metric | None
    seed: int | None
    quantise: bool
    device: str | None
    weights: Weights | None
    offload: str | os.PathLike[str] | None
    out: str | os.PathLike[str] | None
    progress: bool
    memory: float | None
    ray: str | bool | None
    ray_workers: int | None
    ray_gpus: float | None
    served_model: str | None
    tokenizer: str | os.PathLike[str] | None
    api: Api | None
    key_env: str | None
    concurrency: int | None
    timeout: float | None
    retries: int | None


class SuiteOptions(Schema):
    """What a user or a checkpoint's card may say about the suite. ``None`` leaves it open."""

    task: TaskName | None = None
    length: int | None = Field(default=None, ge=1, le=MAX_LENGTH)
    modulus: int = Field(default=8, ge=2, le=MAX_MODULUS)
    records: int | None = Field(default=None, ge=FEWEST_RECORDS, le=MAX_LENGTH)
    demos: int | None = Field(default=None, ge=0, le=MAX_LENGTH)
    padding: PaddingKind = "prefix"
    link: str = ""
    end: str = "\n"
    seed: int = Field(default=0, ge=0, le=MAX_SEED)


class ClusterOptions(Schema):
    ray: str | bool = False
    ray_workers: int | None = Field(default=None, ge=1, le=MAX_WORKERS)
    ray_gpus: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if not self.ray and (self.ray_workers or self.ray_gpus is not None):
            raise ValueError("ray_workers and ray_gpus go with ray")
        return self


class ServerOptions(Schema):
    served_model: str | None = None
    tokenizer: str | os.PathLike[str] | None = None
    api: Api | None = None
    key_env: str = "OPENAI_API_KEY"
    concurrency: int = Field(default=4, ge=1, le=MAX_WORKERS)
    timeout: float = Field(default=300, gt=0, le=86_400)
    retries: int = Field(default=8, ge=0, le=100)


class RunOptions(SuiteOptions, ClusterOptions, ServerOptions):
    """``own`` holds the items of a task that is a file."""

    own: Items | None = None
    wording: Wording | None = None
    chat: bool = False
    shift: Shift = "fact"
    examples: int | None = Field(default=None, ge=1, le=MAX_EXAMPLES)
    metric: Metric = "accuracy"
    quantise: bool = False
    device: str | None = None
    weights: Weights | None = None
    offload: str | os.PathLike[str] | None = None
    memory: float | None = Field(default=None, gt=0)
    out: str | os.PathLike[str] | None = None
    progress: bool = True

    @classmethod
    def of(cls, options: "Options | RunOptions", **more: object) -> "RunOptions":
        if isinstance(options, RunOptions):
            return options
        given = {name: value for name, value in {**options, **more}.items() if value is not None}
        task = given.get("task")
        if isinstance(task, str | os.PathLike) and task not in get_args(TaskName):
            if not Path(task).expanduser().exists():
                names = ", ".join(get_args(TaskName))
                raise InterpError(f"task {os.fspath(task)!r} is neither a file nor one of {names}")
            task = read_items(task)
        if isinstance(task, Items):
            del given["task"]
            given["own"] = task
        if "wording" in given:
            given["wording"] = Wording.read(given["wording"])
        settled = cls.parse(given, "")
        if settled.task != "128k":
            settled.refuse(["wording"], "goes with --task 128k")
        if settled.own is None:
            settled.refuse(["chat"], "goes with a task that is a file")
        else:
            settled.refuse(["length", "records", "padding"], "is for needle suites, not a file")
        return settled

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out).expanduser()

    def refuse(self, names: Iterable[str], why: str) -> None:
        """Raise if any of these options was given, since it would be ignored."""
        for name in names:
            if name in self.model_fields_set and getattr(self, name) is not False:
                raise InterpError(f"--{name.replace('_', '-')} {why}")

    def placement(self) -> dict[str, Any]:
        return self.model_dump(include=set(PLACEMENT), exclude_none=True)

    def placed(self, **changes: object) -> Self:
        """For a model that is loaded already."""
        return self.model_copy(update=dict.fromkeys(PLACEMENT) | changes)

    def suite(self) -> dict[str, object]:
        """The suite's options that were really given."""
        given = self.model_fields_set & SuiteOptions.model_fields.keys()
        return {name: getattr(self, name) for name in given}
