"""The flags that all experiments share."""

import argparse
from typing import cast, get_args

from interp.locate import locate
from interp.options import Metric, Options, PaddingKind, RunOptions, TaskName


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model and task").add_argument
    add("--model", help="a bundled model, a folder or a Hugging Face id (default: default)")
    add(
        "--task",
        choices=get_args(TaskName),
        help="needle suite as text, raw ids or the paper's long one (default: text if it can be)",
    )
    add(
        "--examples",
        type=int,
        metavar="N",
        help="examples per phase (default: 100; 32 above 10M parameters)",
    )
    add(
        "--length", type=int, metavar="N", help="tokens per prompt (default: the card's, or to fit)"
    )
    add("--modulus", type=int, metavar="M", help="phases (default: the smallest stride, or 8)")
    add("--records", type=int, metavar="N", help="records per prompt (default: the card's, or 16)")
    add(
        "--padding",
        choices=get_args(PaddingKind),
        help="filler around the records, or among them (default: prefix)",
    )
    add("--metric", choices=get_args(Metric), help="what is compared (default: accuracy)")
    add("--seed", type=int, metavar="N", help="decides the examples (default: 0)")
    add("--quantise", action="store_true", help="round a DeepSeek's cache as its reference does")
    add("--device", help="cpu, cuda, cuda:1, mps, or auto for all (default: cuda if there is one)")
    add("--offload", metavar="DIR", help="keep weights that do not fit in memory here")
    add("--out", metavar="DIR", help="save rows and figure here; a rerun does what is missing")


def shared_options(arguments: argparse.Namespace) -> Options:
    """The shared flags as keyword arguments, checked while that is still quick."""
    given = {
        name: value for name, value in vars(arguments).items() if name in Options.__annotations__
    }
    options = cast(Options, given)
    RunOptions.of(options)
    locate(arguments.model)
    return options
