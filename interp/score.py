"""Give the statistics and plot for results made elsewhere."""

from interp.cli.command import Argv, Command
from interp.experiments.score.options import ScoreOptions


def main(argv: Argv = None) -> int:
    examples = ["counts.csv", "rows.jsonl --modulus 8 --out runs/mine"]
    command = Command("score", __doc__, examples, ScoreOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
