"""Move heads that can be spared onto weak phases, with no training."""

import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command
from interp.options.rebalance import RebalanceOptions


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--model runs/mine --out runs/moved"]
    command = Command("rebalance", __doc__, examples, RebalanceOptions)
    return command.run(argv, lambda options: interp.rebalance_heads(options))


if __name__ == "__main__":
    sys.exit(main())
