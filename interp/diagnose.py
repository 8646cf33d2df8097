"""Find a weak phase, its cause and a remedy, in one run."""

from interp.cli.command import Argv, Command
from interp.experiments.diagnose.options import DiagnoseOptions


def main(argv: Argv = None) -> int:
    examples = [
        "",
        "--model v4-code --out runs/v4",
        '--model HuggingFaceTB/SmolLM2-135M-Instruct --task codes --with "ChunkKV(10, 8, keep=6)"',
        "--model http://localhost:8000/v1 --task items.jsonl",
    ]
    return Command("diagnose", __doc__, examples, DiagnoseOptions).run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
