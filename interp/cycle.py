"""Shift the gates' slot preferences, and see whether the profile moves with them."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

from interp.cli.command import Command, Summary
from interp.cli.knockouts import add_head_options, named_heads
from interp.cli.shared import add_shared_options, run_experiment
from interp.options.cycle import Branch, ShiftOptions


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--shift 1 --shift -1 --out runs/cycle", "--shift 1 --head L12H3 --branch keys"]
    command = Command("cycle", __doc__, examples)
    group = command.add_argument_group("what to shift (default: every gate)")
    group.add_argument(
        "--shift",
        action="append",
        type=int,
        metavar="N",
        help="slots to move by; repeat it (default: 1 to 3 in each direction)",
    )
    add_head_options(group, "KV head")
    group.add_argument(
        "--branch", choices=get_args(Branch), default="both", help="which gates (default: both)"
    )
    group.add_argument(
        "--roll-weights",
        action="store_true",
        help="move the weights that the gates computed, not their parameters",
    )
    add_shared_options(command)
    return command.run(argv, _cycle)


def _cycle(arguments: argparse.Namespace) -> Summary:
    how = {"branch": arguments.branch, "roll_weights": arguments.roll_weights}
    where = named_heads(arguments) or ["all"]
    asked = ShiftOptions.parse({"shifts": arguments.shift, "where": where, **how}, "")
    return run_experiment("cycle_gates", arguments, **dict(asked))


if __name__ == "__main__":
    sys.exit(main())
