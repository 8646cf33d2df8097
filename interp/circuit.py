"""Find the few heads and MLPs that carry a phase, and their paths."""

from interp.cli.command import Argv, Command
from interp.experiments.circuit.options import CircuitOptions


def main(argv: Argv = None) -> int:
    examples = ["--phase 2", "--phase 1 --model v4-mini --out runs/circuit"]
    command = Command("circuit", __doc__, examples, CircuitOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
