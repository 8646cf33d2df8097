"""Show which slots each gate prefers, and whether that predicts its head's phases."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, run_experiment, shared_options
from interp.errors import InterpError


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["", "--model v4-mini", "--weights-only --model deepseek-ai/DeepSeek-V4-Flash"]
    command = Command("gates", __doc__, examples)
    add = command.add_argument
    add("--weights-only", action="store_true", help="read just the gate biases; run no prompt")
    add("--no-knockouts", action="store_true", help="skip the comparison with the knockout map")
    add_shared_options(command)
    return command.run(argv, _gates)


def _gates(arguments: argparse.Namespace) -> Summary:
    if not arguments.weights_only:
        return run_experiment("analyse_gates", arguments, knockouts=not arguments.no_knockouts)
    if unused := [
        k for k in [*shared_options(arguments), *["dry-run"] * arguments.dry_run] if k != "out"
    ]:
        raise InterpError(f"--weights-only runs no prompt, so --{unused[0]} does not apply")
    return interp.read_gate_biases(arguments.model, out=arguments.out)


if __name__ == "__main__":
    sys.exit(main())
