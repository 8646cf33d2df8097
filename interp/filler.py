"""Grow a decoration in front of a prompt, and watch two next tokens trade places."""

import argparse
import sys
from collections.abc import Sequence

from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, run_experiment
from interp.readers.tables import read_text


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--model smollm2-retrofit", "snippet.py --candidates 8 32 --model MODEL"]
    command = Command("filler", __doc__, examples)
    command.usage = "%(prog)s [FILE --candidates A B] [options]"
    add = command.add_argument
    add("path", nargs="?", metavar="FILE", help="the prompt, less one final line break")
    add("--candidates", nargs=2, metavar=("A", "B"), help="the two tokens that could come next")
    add(
        "--family",
        action="append",
        metavar="{A,B,C,D,plain}",
        help="a docstring, comments with = or *, a reworded comment, or dots (default: A to D)",
    )
    add("--shortest", type=int, default=24, metavar="N", help="the first filler's tokens (24)")
    add("--modulus", type=int, metavar="M", help="how many lengths in a row (16)")
    unused = (
        "task",
        "wording",
        "examples",
        "length",
        "modulus",
        "records",
        "padding",
        "metric",
        "seed",
    )
    add_shared_options(command, servers=True, without=unused)
    return command.run(argv, _filler)


def _filler(arguments: argparse.Namespace) -> Summary:
    prompt = None if arguments.path is None else read_text(arguments.path).removesuffix("\n")
    own = {"candidates": arguments.candidates, "families": arguments.family}
    return run_experiment(
        "sweep_filler", arguments, prompt=prompt, shortest=arguments.shortest, **own
    )


if __name__ == "__main__":
    sys.exit(main())
