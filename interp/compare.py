"""Put models, saved results or interventions side by side."""

from interp.cli.command import Argv, Command
from interp.experiments.compare.options import CompareOptions


def main(argv: Argv = None) -> int:
    examples = [
        "remedy-baseline remedy-best",
        "runs/before runs/after --out runs/both",
        'v4-code --each "ExtraGrids(2)" --each "ExtraGrids(4)"',
    ]
    command = Command("compare", __doc__, examples, CompareOptions)
    command.add("--model", action="append", default=[], help="one more model to compare")
    return command.run(argv, lambda flags: {"entries": flags.entries + flags.model})


if __name__ == "__main__":
    raise SystemExit(main())
