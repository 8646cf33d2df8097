"""The study behind ``docs/runs.md``: ``python -m benchmarks.seeds [--only PART ...] [--ray]``.

It takes about four hours on one core. A rerun goes on where the last one stopped.
"""

import argparse
from pathlib import Path

from benchmarks.seeds.figure import figure
from benchmarks.seeds.measure import idealised_row, row
from benchmarks.seeds.runs import SEEDS, runs
from benchmarks.seeds.tables import tables
from interp.cli.flags import add_flags, given_flags
from interp.common.files import read_json, write_json
from interp.common.progress import progress_bar
from interp.options.shared import ClusterOptions
from interp.reproduction.verdicts import STUDY
from interp.training.many import train_many


def main() -> None:
    parts = list(dict.fromkeys(run.part for run in runs()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/seeds"))
    parser.add_argument(
        "--only",
        nargs="+",
        choices=parts,
        default=parts,
        metavar="PART",
        help=f"the others keep the rows that ship; among {', '.join(parts)}",
    )
    add_flags(parser, ClusterOptions)
    arguments = parser.parse_args()
    cluster = ClusterOptions.of(**given_flags(parser, arguments, ClusterOptions))
    out, chosen = arguments.out, [run for run in runs() if run.part in arguments.only]

    train_many({out / run.folder: run.recipe for run in chosen}, cluster, None, progress=True)
    by_run = {(x["family"], x["training"], x["seed"]): x for x in read_json(STUDY)["runs"]}
    with progress_bar("measure", len(chosen) + len(SEEDS), "runs", True) as bar:
        for run in chosen:
            by_run[run[:3]] = row(run, out)
            bar.update()
        idealised = []
        for seed in SEEDS:
            idealised.append(idealised_row(seed, out))
            bar.update()

    rows = [by_run[run[:3]] for run in runs()]
    write_json(out / "seeds.json", {"format_version": 1, "runs": rows, "idealised": idealised})
    figure(rows).savefig(out / "seeds.png", dpi=100)
    print(*tables(rows), sep="\n")


if __name__ == "__main__":
    main()
