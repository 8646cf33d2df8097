"""Measure each claim of the paper on the family of small models."""

import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command
from interp.options.reproduce import ReproduceOptions


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--retrain --out runs/retrained"]
    command = Command("reproduce", __doc__, examples, ReproduceOptions)
    return command.run(argv, lambda options: interp.reproduce_paper(options))


if __name__ == "__main__":
    sys.exit(main())
