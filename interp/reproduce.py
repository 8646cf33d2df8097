"""Measure each claim of the paper on the family of small models."""

from interp.cli.command import Argv, Command
from interp.reproduction.options import ReproduceOptions


def main(argv: Argv = None) -> int:
    examples = ["", "--retrain --out runs/retrained"]
    command = Command("reproduce", __doc__, examples, ReproduceOptions, figures=())
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
