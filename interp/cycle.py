"""Shift the gates or the windows, and see if the scores move along."""

from interp.cli.command import Argv, Command
from interp.cli.heads import add_head_flags, named_heads
from interp.experiments.cycle.options import CycleOptions


def main(argv: Argv = None) -> int:
    examples = [
        "",
        "--shift 1 --shift -1 --out runs/cycle",
        "--shift 1 --head L12H3 --branch keys",
        "--windows",
        "--payload --model v4-mini",
        "--each-head",
    ]
    command = Command("cycle", __doc__, examples, CycleOptions)
    add_head_flags(command, "KV head")
    return command.run(argv, lambda flags: {"where": named_heads(flags) or None})


if __name__ == "__main__":
    raise SystemExit(main())
