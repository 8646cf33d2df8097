"""Turn saved results into one offline HTML page to explore."""

from argparse import Namespace
from typing import Any

from interp.cli.command import Argv, Command
from interp.common.writing import replaceable
from interp.explorer.options import ReportOptions, source


def main(argv: Argv = None) -> int:
    examples = ["runs --out page.html", "runs/profile runs/knockouts --out page.html"]
    command = Command("report", __doc__, examples, ReportOptions, figures=())
    return command.run(argv, _paths)


def _paths(flags: Namespace) -> dict[str, Any]:
    return {"results": [*map(source, flags.results)], "out": replaceable(flags.out)}


if __name__ == "__main__":
    raise SystemExit(main())
