"""Measure a model's recall at each phase, and look for a period."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, shared_options


def main(argv: Sequence[str] | None = None) -> int:
    examples = [
        "",
        "--modulus 24 --out runs/profile",
        "--model HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    command = Command("measure", __doc__, examples)
    add_shared_options(command)
    return command.run(argv, _measure)


def _measure(arguments: argparse.Namespace) -> Summary:
    options = shared_options(arguments)
    return interp.measure_phases(arguments.model, **options)


if __name__ == "__main__":
    sys.exit(main())
