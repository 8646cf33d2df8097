"""The study behind ``docs/seeds.md``: ``python -m benchmarks.seeds [--ray]``.

It takes three to four hours on one core. A rerun goes on where the last one stopped.
"""

import argparse
from pathlib import Path

from benchmarks.seeds.figure import figure
from benchmarks.seeds.measure import row
from benchmarks.seeds.runs import runs
from benchmarks.seeds.tables import Rows, tables
from interp.cli.flags import add_flags, given_flags
from interp.common.files import write_json
from interp.common.progress import progress_bar
from interp.options.shared import ClusterOptions
from interp.training.many import train_many


def report(rows: Rows, out: Path) -> None:
    write_json(out / "seeds.json", {"format_version": 1, "runs": rows})
    figure(rows).savefig(out / "seeds.png", dpi=100)
    print(*tables(rows), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/seeds"))
    add_flags(parser, ClusterOptions)
    arguments = parser.parse_args()
    cluster = ClusterOptions.of(**given_flags(parser, arguments, ClusterOptions))
    out, listed, rows = arguments.out, list(runs()), []
    train_many({out / run.folder: run.recipe for run in listed}, cluster, None, progress=True)
    with progress_bar("measure", len(listed), "runs", True) as bar:
        for run in listed:
            rows.append(row(run, out))
            bar.update()
    report(rows, out)


if __name__ == "__main__":
    main()
