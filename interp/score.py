"""Give the statistics and plot for results that were made elsewhere."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("score", __doc__, ["counts.csv", "rows.jsonl --modulus 8 --out runs/mine"])
    command.usage = "%(prog)s FILE [options]"
    add = command.add_argument
    add(
        "path",
        metavar="FILE",
        help="CSV, TSV or JSONL with position and correct, and perhaps total, example and model",
    )
    add(
        "--modulus", type=int, metavar="M", help="fold positions by this (default: they are groups)"
    )
    add("--out", metavar="DIR", help="save rows and figure here")
    return command.run(argv, _score)


def _score(arguments: argparse.Namespace) -> Summary:
    return interp.score_file(arguments.path, modulus=arguments.modulus, out=arguments.out)


if __name__ == "__main__":
    sys.exit(main())
