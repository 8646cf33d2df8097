"""Show which slots of a window each head's gates prefer."""

from typing import Any, cast

import interp
from interp.cli.command import Argv, Command, Printable
from interp.experiments.gates.options import GatesOptions


class _Options(GatesOptions):
    weights_only: bool = False


def main(argv: Argv = None) -> int:
    examples = [
        "",
        "--model v4-mini --no-knockouts",
        "--weights-only --model deepseek-ai/DeepSeek-V4-Flash",
    ]
    command = Command("gates", __doc__, examples, _Options)
    command.add(
        "--weights-only", action="store_true", help="read just the gates' biases, and run no prompt"
    )
    command.add(
        "--no-knockouts",
        action="store_true",
        help="do not check the gates against each head's knockout",
    )
    return command.run(
        argv,
        lambda flags: {"weights_only": flags.weights_only, "knockouts": not flags.no_knockouts},
        _gates,
    )


def _gates(options: _Options) -> Printable:
    if not options.weights_only:
        return interp.analyse_gates(cast(Any, options))  # It takes options whole too.
    unused = options.model_fields_set - {"model", "revision", "out", "weights_only", "knockouts"}
    options.refuse(sorted(unused), "does not apply, since --weights-only runs no prompt")
    return interp.read_gate_biases(options.model, revision=options.revision, out=options.out)


if __name__ == "__main__":
    raise SystemExit(main())
