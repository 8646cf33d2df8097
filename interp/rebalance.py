"""Move heads that can be spared onto weak phases, with no training."""

from interp.cli.command import Argv, Command
from interp.experiments.rebalance.options import RebalanceOptions


def main(argv: Argv = None) -> int:
    examples = ["", "--model runs/mine --out runs/moved"]
    command = Command("rebalance", __doc__, examples, RebalanceOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
