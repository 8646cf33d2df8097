"""Test which heads matter only at their own phases."""

from interp.cli.command import Argv, Command
from interp.cli.heads import ALL_SLOTS, add_head_flags, named_heads
from interp.experiments.specialize.options import SpecializeOptions


def main(argv: Argv = None) -> int:
    command = Command(
        "specialize",
        __doc__,
        ["", "--reads compressed --layer 12", "--all-slots --model v4-code"],
        SpecializeOptions,
    )
    add_head_flags(command)
    command.add("--all-slots", action="store_true", help=ALL_SLOTS)
    return command.run(
        argv, lambda flags: {"heads": named_heads(flags) + ["slots"] * flags.all_slots or None}
    )


if __name__ == "__main__":
    raise SystemExit(main())
