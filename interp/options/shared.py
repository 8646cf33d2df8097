"""Groups of options that several commands have."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import JsonValue, field_validator, model_validator

from interp.common.files import PathLike
from interp.common.heads import Unit
from interp.common.limits import (
    MAX_REPLY_TOKENS,
    MAX_WORKERS,
)
from interp.common.options import UNSET, OneOrMany, Options, option
from interp.options.calls import read_call

Api = Literal["completions", "chat"]
NamedMetric = Literal["accuracy", "logprob", "logit-diff", "kl"]
Metric = Literal[NamedMetric, "custom"]
# What an experiment scores: a teacher-forced answer, its first token, or a generated reply.
Judged = Literal["answer", "first token", "reply", None]
# The fastest first.
WeightMode = Literal["widened", "packed", "streamed"]
Weights = Literal["auto", WeightMode]
KernelMode = Literal["fused", "plain"]
Kernels = Literal["auto", KernelMode]

# The options that go to ``interp.load``; that only a local model has; and only a needle suite.
PLACEMENT = ("device", "weights", "offload", "kernels", "revision")
LOCAL = (*PLACEMENT, "quantise", "interventions", "memory", "ray", "ray_workers", "ray_gpus")
NEEDLES = (
    *("task", "wording", "length", "records", "value_tokens"),
    *("padding", "vary_query", "text", "distance", "questions"),
)
DIR = {"metavar": "DIR"}
# Commands add it themselves, beside --layer.
HEAD_FLAG = {"name": "--head", "action": "append", "by_hand": True}
MODEL = "PathLike | HookedModel | ReplyFunction"


class OutputOptions(Options):
    title = "output"

    out: PathLike | None = option(None, "a folder for the results, where a rerun resumes", DIR)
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
        None,
        "how many Ray workers",
        default_text="one for each GPU, or else each CPU",
        ge=1,
        le=MAX_WORKERS,
    )
    ray_gpus: float | None = option(None, "GPUs for each worker", default_text="1 if any", ge=0)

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
        None,
        "cpu, cuda, cuda:1, mps, or auto to spread the model over all GPUs",
        default_text="cuda if there is one",
    )


class FileOptions(Options):
    title = "files"

    columns: dict[str, str] = option(
        {},
        "read a file's column THEIRS as our column OURS; OURS= says that it is absent; there may "
        "be several; in Python a mapping",
        {"name": "--column", "action": "append", "default": None, "metavar": "OURS=THEIRS"},
        default_text="by the usual names",
        accepts="Mapping[str, str] | str | Iterable[str]",
    )
    encoding: str | None = option(
        None, "the file's encoding", default_text="UTF-8, or else a guess"
    )

    @field_validator("columns", mode="before")
    @classmethod
    def _from_pairs(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return given
        pairs = [given] if isinstance(given, str) else list(given or ())
        if odd := [pair for pair in pairs if "=" not in str(pair)]:
            raise ValueError(f"{odd[0]!r} is not OURS=THEIRS, such as question=input")
        return dict(pair.split("=", 1) for pair in pairs)


class UnitOptions(Options):
    unit: Unit | None = option(
        None,
        "whether a head is a KV head with its query heads, or one query head",
        default_text="kv on a lab model with several, else query",
    )


class ServerOptions(Options):
    title = "server"

    served_model: str | None = option(
        None, "the server's name for the model", default_text="its only model"
    )
    tokenizer: PathLike | None = option(
        None,
        "the served model's tokenizer, in whose tokens phases are counted; a Hugging Face id, a "
        "folder or a bundled model",
        default_text="the served name",
    )
    api: Api | None = option(
        None, "the server's route", default_text="the first that works of token ids, text and chat"
    )
    key_env: str | None = option(
        None,
        "the environment variable that holds the API key",
        {"metavar": "NAME"},
        default_text="OPENAI_API_KEY for api.openai.com, and no key elsewhere",
    )
    concurrency: int = option(4, "requests in flight", UNSET, ge=1, le=MAX_WORKERS)
    timeout: float = option(300, "seconds to wait for one reply", UNSET, gt=0, le=86_400)
    retries: int = option(8, "further tries of a request that fails", UNSET, ge=0, le=100)
    max_tokens: int | None = option(
        None,
        "the longest reply, in tokens",
        default_text="what the answer needs",
        ge=1,
        le=MAX_REPLY_TOKENS,
    )
    extra_body: dict[str, JsonValue] | None = option(
        None,
        "further fields for every request; null takes one out",
        # They may hold a key, so a saved command takes them from the shell.
        {"metavar": "JSON", "write": lambda _: "$EXTRA_BODY"},
        accepts="Mapping[str, Any] | str",
        repr=False,
    )
    price: tuple[float, float] | None = option(
        None,
        "dollars for a million prompt tokens, new and cached, to give a run's cost",
        {"metavar": "NEW,CACHED", "type": str, "write": lambda pair: "{},{}".format(*pair)},
        accepts="tuple[float, float] | str",
    )
    prefix_cache: Literal["try", "off"] | None = option(
        None,
        "the server's cache of shared prefixes: try goes on even if it never hits, and off asks "
        "for none",
        default_text="use it, and stop a paid run that gets no hits",
    )

    @field_validator("price", mode="before")
    @classmethod
    def _from_pair(cls, given: Any) -> Any:
        if given is None:
            return None
        with suppress(TypeError, ValueError):
            new, cached = map(float, given.split(",") if isinstance(given, str) else given)
            if 0 <= cached <= new < math.inf:
                return new, cached
        raise ValueError("it takes NEW,CACHED with 0 <= CACHED <= NEW, such as 0.30,0.006")

    @field_validator("extra_body", mode="before")
    @classmethod
    def _from_json(cls, given: Any) -> Any:
        body = json.loads(given) if isinstance(given, str) else given
        ours = ("model", "prompt", "messages", "stream", "max_tokens", "max_completion_tokens")
        if isinstance(body, dict) and (taken := [name for name in ours if name in body]):
            raise ValueError(f"{taken[0]} is set for each request: use its own option")
        return body


# Those that mean nothing to a function in a server's place.
OVER_HTTP = tuple(name for name in ServerOptions.model_fields if name != "max_tokens")


class ModelOptions(Options):
    title = "model"

    model: Any = option(
        None,
        "a bundled name, a folder or a Hugging Face id; a command with server options also takes "
        "a server's URL; write ./NAME for a folder that has a bundled name; in Python also a "
        "hooked model, or a wrapped function where a server will do",
        default_text='the bundled "default"',
        accepts=MODEL,
    )
    revision: str | None = option(None, "a branch, a tag or a commit of a Hugging Face id")
    weights: Weights | None = option(
        None,
        "how a DeepSeek keeps its weights: widened once as they load, packed in memory as they "
        "are stored, or streamed from disk",
        default_text="the fastest that fits",
    )
    offload: PathLike | None = option(
        None, "a folder for widened weights that do not fit in memory", DIR
    )
    kernels: Kernels | None = option(
        None,
        "fused GPU kernels, for a DeepSeek or a block selector, or plain PyTorch",
        default_text="fused if they work here",
    )
    quantise: bool = option(
        False, "round a DeepSeek's cache and indexer as its reference code does"
    )
    memory: float | None = option(
        None, "gigabytes for a batch", {"metavar": "GB"}, "most of what is free", gt=0
    )
    interventions: Annotated[tuple[Any, ...], OneOrMany] = option(
        (),
        "an intervention or a scheme for the whole run; for example \"CycleGates(1, where='L12')\" "
        'or "ChunkKV(10, 8, keep=6)"; there may be several',
        {"name": "--with", "action": "append", "default": None, "metavar": "INTERVENTION"},
        accepts="Intervention | str | Iterable[Intervention | str]",
    )

    @field_validator("interventions")
    @classmethod
    def _readable_calls(cls, given: tuple[Any, ...]) -> tuple[Any, ...]:
        for text in (each for each in given if isinstance(each, str)):
            read_call(text)
        return given
