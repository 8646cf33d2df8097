"""Test which heads matter only at their own phases."""

import argparse
import sys
from collections.abc import Sequence

from interp.cli.command import Command, Summary
from interp.cli.knockouts import add_head_options, add_replacement_options, named_heads
from interp.cli.shared import add_shared_options, run_experiment
from interp.options.ablate import KnockoutOptions


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("specialize", __doc__, ["", "--reads compressed --layer 12"])
    group = command.add_argument_group("what to knock out (default: every head in turn)")
    add_head_options(group)
    add_replacement_options(group)
    add_shared_options(command)
    return command.run(argv, _specialize)


def _specialize(arguments: argparse.Namespace) -> Summary:
    heads = KnockoutOptions.parse({"heads": named_heads(arguments) or ["all"]}, "").heads
    how = {name: getattr(arguments, name) for name in ("mode", "unit", "reads")}
    return run_experiment("find_specialists", arguments, heads=heads, **how)


if __name__ == "__main__":
    sys.exit(main())
