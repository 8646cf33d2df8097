"""Measure a model's recall at each phase, and look for a period."""

import argparse
import sys
from collections.abc import Sequence

from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, run_experiment


def main(argv: Sequence[str] | None = None) -> int:
    examples = [
        "",
        "--modulus 24 --out runs/profile",
        "--model HuggingFaceTB/SmolLM2-135M-Instruct",
        "--model http://localhost:8000/v1 --tokenizer deepseek-ai/DeepSeek-V4-Flash --dry-run",
    ]
    command = Command("measure", __doc__, examples)
    command.add_argument(
        "--average",
        type=int,
        default=1,
        metavar="K",
        help="average the answer's probabilities over K shifted copies of each prompt",
    )
    add_shared_options(command, servers=True)
    return command.run(argv, _measure)


def _measure(arguments: argparse.Namespace) -> Summary:
    return run_experiment("measure_phases", arguments, average=arguments.average)


if __name__ == "__main__":
    sys.exit(main())
