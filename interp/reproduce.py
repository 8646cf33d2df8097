"""Measure each claim of the paper on the family of small models."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import add_cluster_options
from interp.options.shared import ClusterOptions, RunOptions


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("reproduce", __doc__, ["", "--retrain --out runs/retrained"])
    add = command.add_argument
    add(
        "--out",
        default="runs/reproduce",
        metavar="DIR",
        help="results and the table go here; a rerun does what is missing (default: %(default)s)",
    )
    add("--retrain", action="store_true", help="train the family anew first")
    add("--examples", type=int, default=200, metavar="N", help="examples per phase (default: 200)")
    add("--seed", type=int, default=0, metavar="N", help="decides the examples (default: 0)")
    add("--device", help="cpu, cuda, cuda:1, mps (default: cuda if there is one)")
    add_cluster_options(command)
    return command.run(argv, _reproduce)


def _reproduce(arguments: argparse.Namespace) -> Summary:
    options = {
        name: getattr(arguments, name)
        for name in ("examples", "seed", "device", *ClusterOptions.model_fields)
    }
    RunOptions.parse(options, "")
    return interp.reproduce_paper(arguments.out, retrain=arguments.retrain, **options)


if __name__ == "__main__":
    sys.exit(main())
