"""Shift your own documents through every phase, and list the answers that flip."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

from interp.cli.command import Command, Summary
from interp.cli.shared import add_shared_options, gap_size, run_experiment
from interp.errors import InterpError
from interp.readers.items import Shift
from interp.tasks.matching import Match


def main(argv: Sequence[str] | None = None) -> int:
    examples = [
        "items.jsonl --model http://localhost:8000/v1 --out runs/audit --fail-above 10",
        'report.txt --question "Who signed?" --answer Okafor --chat --model MODEL',
    ]
    command = Command("audit", __doc__, examples)
    command.usage = "%(prog)s FILE [options]"
    command.add_argument(
        "path",
        nargs="?",
        metavar="FILE",
        help="JSONL or CSV with document, question and answer, or with messages; or one text",
    )
    command.add_argument("--task", dest="named", help=argparse.SUPPRESS)
    add = command.add_argument_group("for one text").add_argument
    add("--question", metavar="TEXT", help="what to ask of it")
    add("--answer", action="append", metavar="TEXT", help="what to expect; repeat it for others")
    add("--fact", metavar="TEXT", help="the words whose phase counts (default: by the answer)")
    add = command.add_argument_group("how").add_argument
    add(
        "--shift",
        choices=get_args(Shift),
        default="fact",
        help="what moves: the fact, at a fixed length (default), all, or the question",
    )
    add(
        "--match",
        choices=get_args(Match),
        help="how a reply must give the answer (default: substring in a chat, else prefix)",
    )
    add("--max-tokens", type=int, metavar="N", help="the longest reply (default: 64 in a chat)")
    add(
        "--fail-above",
        type=gap_size,
        metavar="GAP",
        help="exit with 1 if the gap is larger; in points, 10, or as a fraction, 0.1",
    )
    add("--examples", type=int, metavar="N", help="use only the first N items")
    unused = ("task", "wording", "examples", "length", "records", "padding", "metric", "seed")
    add_shared_options(command, servers=True, without=unused)
    return command.run(argv, _audit)


def _audit(arguments: argparse.Namespace) -> Summary:
    if (arguments.path is None) == (arguments.named is None):
        raise InterpError("give one file to audit; see --help")
    names = ("question", "answer", "fact", "shift", "match", "max_tokens", "fail_above")
    own = {name: getattr(arguments, name) for name in names}
    return run_experiment(
        "audit_documents", arguments, path=arguments.path or arguments.named, **own
    )


if __name__ == "__main__":
    sys.exit(main())
