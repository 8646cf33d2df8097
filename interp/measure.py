"""Measure a model's recall at each phase, and look for a period."""

from interp.cli.command import Argv, Command
from interp.experiments.measure.options import MeasureOptions


def main(argv: Argv = None) -> int:
    examples = [
        "",
        "--modulus 24 --out runs/profile",
        '--model HuggingFaceTB/SmolLM2-135M-Instruct --task codes --with "ChunkKV(10, 8, keep=6)"',
        "--model http://localhost:8000/v1 --dry-run",
        "--average 8",
    ]
    command = Command("measure", __doc__, examples, MeasureOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
