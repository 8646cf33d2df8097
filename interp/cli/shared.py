"""The flags that all experiments share."""

import argparse
from collections.abc import Container
from typing import Any, get_args

import interp
from interp.checkpoints.locate import is_server, locate
from interp.cli.command import Summary
from interp.options.shared import Api, Metric, Options, PaddingKind, RunOptions, Weights

_N: dict[str, Any] = {"type": int, "metavar": "N"}
_TASK: dict[str, dict[str, Any]] = {
    "task": {
        "metavar": "{text,ids,128k,FILE}",
        "help": "a needle suite, or your own items as for audit (default: text if it can be)",
    },
    "wording": {"metavar": "FILE", "help": "your own instruction, question or prose for 128k"},
    "chat": {"action": "store_true", "help": "put your own plain prompts in the chat template"},
    "examples": {**_N, "help": "examples per phase (default: 100; 32 above 10M parameters)"},
    "length": {**_N, "help": "tokens per prompt (default: the card's, or to fit)"},
    "modulus": {"type": int, "metavar": "M", "help": "phases (default: the smallest stride, or 8)"},
    "records": {**_N, "help": "records per prompt (default: the card's, or 16)"},
    "padding": {
        "choices": get_args(PaddingKind),
        "help": "filler around the records, or among them (default: prefix)",
    },
    "metric": {"choices": get_args(Metric), "help": "what is compared (default: accuracy)"},
    "seed": {**_N, "help": "decides the examples (default: 0)"},
    "quantise": {"action": "store_true", "help": "round a DeepSeek's cache as its reference does"},
}
_RUNNING: dict[str, dict[str, Any]] = {
    "out": {"metavar": "DIR", "help": "save rows and figure here; a rerun does what is missing"},
    "dry-run": {"action": "store_true", "help": "estimate the work, and do none"},
    "device": {"help": "cpu, cuda, cuda:1, mps, or auto for all (default: cuda if there is one)"},
    "weights": {
        "choices": get_args(Weights),
        "help": "how a V4 keeps them (default: auto, the fastest that fits)",
    },
    "offload": {"metavar": "DIR", "help": "keep weights that do not fit in memory here"},
    "memory": {
        "type": float,
        "metavar": "GB",
        "help": "for a batch (default: most of what is free)",
    },
}
_CLUSTER: dict[str, dict[str, Any]] = {
    "ray": {
        "nargs": "?",
        "const": True,
        "default": False,
        "metavar": "ADDRESS",
        "help": "share the work out with Ray, on this machine or a cluster",
    },
    "ray-workers": {**_N, "help": "how many (default: one for each GPU, or else each CPU)"},
    "ray-gpus": {"type": float, "metavar": "N", "help": "GPUs for each worker (default: 1 if any)"},
}
_SERVER: dict[str, dict[str, Any]] = {
    "served-model": {"metavar": "NAME", "help": "its name for the model (default: its only one)"},
    "tokenizer": {"metavar": "NAME", "help": "a Hugging Face id or folder (default: that name)"},
    "api": {"choices": get_args(Api), "help": "the route (default: the one that fixes phase best)"},
    "key-env": {"metavar": "VARIABLE", "help": "where the key is (default: OPENAI_API_KEY)"},
    "concurrency": {**_N, "help": "requests in flight (default: 4)"},
    "timeout": {"type": float, "metavar": "S", "help": "seconds for one reply (default: 300)"},
    "retries": {**_N, "help": "further tries of a request that fails (default: 8)"},
}


def add_shared_options(
    parser: argparse.ArgumentParser, servers: bool = False, without: Container[str] = ()
) -> None:
    """A command that needs hooks hides a server's flags, but takes them, to say why it cannot."""
    kinds = (
        "a folder, a Hugging Face id or a server's URL"
        if servers
        else "a folder or a Hugging Face id"
    )
    model = {"model": {"help": f"a bundled model, {kinds} (default: default)"}}
    hidden = {name: flag | {"help": argparse.SUPPRESS} for name, flag in _SERVER.items()}
    _add(parser, "model and task", model | _TASK, without)
    _add(parser, "running", _RUNNING | _CLUSTER, without)
    _add(parser, "server", _SERVER if servers else hidden, without)
    parser.set_defaults(servers=servers)


def add_cluster_options(parser: argparse.ArgumentParser, without: Container[str] = ()) -> None:
    _add(parser, "running", _CLUSTER, without)


def _add(parser: argparse.ArgumentParser, title: str, flags: dict, without: Container[str]) -> None:
    group = parser.add_argument_group(title)
    for name, flag in flags.items():
        if name not in without:
            group.add_argument(f"--{name}", **flag)


def shared_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The shared flags that were given, as keyword arguments."""
    flags = vars(arguments).items()
    return {
        k: v for k, v in flags if k in Options.__annotations__ and v is not None and v is not False
    }


def run_experiment(function: str, arguments: argparse.Namespace, **own: Any) -> Summary:
    """Call one of the library's experiments, having checked what can be while that is quick."""
    options: Any = shared_options(arguments)
    if not (arguments.servers and is_server(arguments.model)):
        locate(arguments.model)
    RunOptions.of(options, chat=False)
    experiment = getattr(interp, function)
    if getattr(arguments, "dry_run", False):
        return interp.dry_run(experiment, arguments.model, **own, **options)
    result: Summary = experiment(arguments.model, **own, **options)
    return result


def gap_size(text: str) -> float:
    """A gap as a fraction. From 1 up, or with %, the number is in points."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a gap: give points, 10, or a fraction, 0.1"
        )
    return number / 100 if number >= 1 or text.endswith("%") else number
