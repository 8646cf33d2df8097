"""Train the paper's idealised model, and count uncovered phases."""

from interp.cli.command import Argv, Command
from interp.experiments.theory.options import TheoryOptions


def main(argv: Argv = None) -> int:
    examples = ["", "--slots 8 --heads 4 --runs 100 --out runs/theory"]
    command = Command("theory", __doc__, examples, TheoryOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
