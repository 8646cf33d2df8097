"""Move heads that can be spared onto weak phases, with no training."""

import argparse
import sys
from collections.abc import Sequence

from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, run_experiment


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("rebalance", __doc__, ["", "--model runs/mine --out runs/moved"])
    command.add_argument(
        "--trial-examples",
        type=int,
        default=64,
        metavar="N",
        help="separate examples per phase, on which the moves are chosen (default: 64)",
    )
    add_shared_options(command, without=("chat", "dry-run", "ray", "ray-workers", "ray-gpus"))
    return command.run(argv, _rebalance)


def _rebalance(arguments: argparse.Namespace) -> Summary:
    return run_experiment("rebalance_heads", arguments, trial_examples=arguments.trial_examples)


if __name__ == "__main__":
    sys.exit(main())
