"""Put models or saved results side by side, paired on the same examples."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, shared_options


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["remedy-baseline remedy-best", "runs/before runs/after --out runs/both"]
    command = Command("compare", __doc__, examples)
    command.usage = "%(prog)s FIRST OTHER [OTHER ...] [options]"
    command.add_argument(
        "entries",
        nargs="*",
        metavar="FIRST OTHER",
        help="models, as for --model of measure, or folders of saved results",
    )
    command.add_argument("--model", action="append", default=[], help="one more of those")
    add_shared_options(command, servers=True, without=("model", "dry-run"))
    return command.run(argv, _compare)


def _compare(arguments: argparse.Namespace) -> Summary:
    return interp.compare_models(arguments.entries + arguments.model, **shared_options(arguments))


if __name__ == "__main__":
    sys.exit(main())
