"""``python -m interp`` lists the commands."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from interp.cli.command import tune_process

# Every other module in the package's root is a command.
COMMANDS = sorted(
    {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")}
    - {"errors", "exports", "loading"}
)

# A command that is not named here is listed last.
_PURPOSES = {
    "Find a weak phase": "measure audit filler score compare plan",
    "Find its cause": "ablate specialize gates cycle attribute trace circuit",
    "Mend it, or train a model": "rebalance train",
    "Learn and share": "notebooks report theory reproduce",
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        tune_process()
        argv = sys.argv[1:]
    if argv and argv[0] in COMMANDS:
        return int(import_module(f"interp.{argv[0]}").main(argv[1:]))
    if argv and argv[0] not in ("-h", "--help"):
        print(f"error: no command {argv[0]!r}; commands: {', '.join(COMMANDS)}", file=sys.stderr)
        return 2
    print("phase-interp: interpretability for models with a chunk-compressed KV cache")
    groups = {purpose: names.split() for purpose, names in _PURPOSES.items()}
    groups["More"] = [name for name in COMMANDS if not any(name in x for x in groups.values())]
    for purpose in filter(groups.get, groups):
        print(f"\n{purpose}")
        for name in groups[purpose]:
            print(f"  python -m interp.{name:<12}{import_module(f'interp.{name}').__doc__}")
    print("\nStart with: python -m interp.ablate --head L12H3. Every command takes --help.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
