"""Put models or saved results side by side, paired on the same examples."""

from interp.cli.command import Argv, Command
from interp.experiments.compare.options import CompareOptions


def main(argv: Argv = None) -> int:
    examples = ["remedy-baseline remedy-best", "runs/before runs/after --out runs/both"]
    command = Command("compare", __doc__, examples, CompareOptions)
    command.add("--model", action="append", default=[], help="one more of those")
    return command.run(argv, lambda flags: {"entries": flags.entries + flags.model})


if __name__ == "__main__":
    raise SystemExit(main())
