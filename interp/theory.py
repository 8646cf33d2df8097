"""Train the paper's idealised model many times, and count the phases left uncovered."""

from interp.cli.command import Argv, Command
from interp.experiments.theory.options import TheoryOptions


def main(argv: Argv = None) -> int:
    examples = ["", "--slots 8 --heads 4 --out runs/theory"]
    command = Command("theory", __doc__, examples, TheoryOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
