"""Test which heads matter only at their own phases."""

import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command
from interp.cli.heads import add_head_flags, named_heads
from interp.options.specialize import SpecializeOptions


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--reads compressed --layer 12"]
    command = Command("specialize", __doc__, examples, SpecializeOptions)
    add_head_flags(command)
    return command.run(
        argv,
        lambda options: interp.find_specialists(options),
        lambda flags: {"heads": named_heads(flags) or None},
    )


if __name__ == "__main__":
    sys.exit(main())
