"""Move your own documents through the phases, and list what flips."""

from argparse import SUPPRESS, Namespace
from typing import Any

from interp.cli.command import Argv, Command
from interp.errors import InterpError
from interp.experiments.audit.options import AuditOptions


def main(argv: Argv = None) -> int:
    examples = [
        "items.jsonl --model http://localhost:8000/v1 --out runs/audit --fail-above 10",
        'report.txt --question "Who signed?" --answer Okafor --chat --model MODEL',
    ]
    command = Command("audit", __doc__, examples, AuditOptions)
    command.add("--task", dest="named", help=SUPPRESS)
    return command.run(argv, _path)


def _path(flags: Namespace) -> dict[str, Any]:
    if (flags.path is None) == (flags.named is None):
        raise InterpError("give one file to audit; see --help")
    return {"path": flags.path or flags.named}


if __name__ == "__main__":
    raise SystemExit(main())
