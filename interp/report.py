"""Turn saved results into one HTML page to explore, which works offline."""

import argparse
import sys
from collections.abc import Sequence

import interp
from interp.cli.command import Command, Summary
from interp.explorer.paths import destination, source


def main(argv: Sequence[str] | None = None) -> int:
    examples = ["runs --out page.html", "runs/profile runs/knockouts --out page.html"]
    command = Command("report", __doc__, examples)
    command.usage = "%(prog)s DIR [DIR ...] --out FILE"
    command.add_argument(
        "folders", nargs="+", metavar="DIR", help="a saved result, or a folder with some below it"
    )
    command.add_argument(
        "--out", required=True, metavar="FILE", help="the page; only an earlier page is replaced"
    )
    return command.run(argv, _report)


def _report(arguments: argparse.Namespace) -> Summary:
    # Refuse a wrong path before anything slow is loaded.
    folders, out = [*map(source, arguments.folders)], destination(arguments.out)
    return interp.build_report(folders, out)


if __name__ == "__main__":
    sys.exit(main())
