"""``python -m interp`` says where to start, and lists the commands."""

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

_FIRST = "diagnose"
_START = f"""\
A model that pools windows of tokens may recall a fact worse at some places in
the window, or phases. To find a weak phase, its cause and a remedy, start with:

  python -m interp.{_FIRST} [--model MODEL]

Each step is a command too: run python -m interp.NAME, or add --help."""
# A command that is not named here is listed last.
_PURPOSES = {
    "Find a weak phase": "measure audit compare filler score plan",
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
    print(_START, end="\n\n")
    groups = {purpose: names.split() for purpose, names in _PURPOSES.items()}
    listed = {_FIRST}.union(*groups.values())
    groups["More"] = [name for name in COMMANDS if name not in listed]
    for purpose in filter(groups.get, groups):
        print(f"{purpose}:")
        for name in groups[purpose]:
            print(f"  {name:<12}{import_module(f'interp.{name}').__doc__}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
