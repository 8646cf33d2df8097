"""Give the statistics and plot for results that were made elsewhere."""

import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command
from interp.options.score import ScoreOptions


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["counts.csv", "rows.jsonl --modulus 8 --out runs/mine"]
    command = Command("score", __doc__, examples, ScoreOptions)
    command.usage = "%(prog)s FILE [options]"
    return command.run(argv, lambda options: interp.score_file(options))


if __name__ == "__main__":
    sys.exit(main())
