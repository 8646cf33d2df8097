"""Test which heads matter only at their own phases."""

from interp.cli.command import Argv, Command
from interp.cli.heads import add_head_flags, named_heads
from interp.experiments.specialize.options import SpecializeOptions


def main(argv: Argv = None) -> int:
    command = Command(
        "specialize", __doc__, ["", "--reads compressed --layer 12"], SpecializeOptions
    )
    add_head_flags(command)
    return command.run(argv, lambda flags: {"heads": named_heads(flags) or None})


if __name__ == "__main__":
    raise SystemExit(main())
