"""Every run of the study of remedies: ``python -m benchmarks.remedies_tables``."""

from typing import Any

import pandas as pd

from interp.checkpoints.locate import ARTIFACTS
from interp.common.files import read_json

SAVED = ARTIFACTS / "results" / "remedies.json"
_TITLES = {
    "usual": "Eight heads and 16 records, for seeds 0, 1 and 2",
    "hard": "Four heads and 32 records, for seed 0",
}


def table(rows: list[dict[str, Any]], load: str) -> str:
    """In Markdown, with each seed's figure in points."""
    lines = ["| Remedy | Mean | Worst phase | Gap | On target |", "|---|---|---|---|---|"]
    frame = pd.DataFrame([row for row in rows if row["load"] == load])
    for remedy, each in frame.groupby("remedy", sort=False):
        cells = [" ".join(f"{100 * x:.1f}" for x in each[key]) for key in ("mean", "worst", "gap")]
        met = (each.gap <= 0.05) & each.change.map(lambda change: change["mean"] >= 0)
        lines.append(f"| {remedy} | {' | '.join(cells)} | {met.sum()} of {len(each)} |")
    return "\n".join(lines)


def show(rows: list[dict[str, Any]]) -> None:
    for load, title in _TITLES.items():
        print(f"{title}\n\n{table(rows, load)}\n")


if __name__ == "__main__":
    show(read_json(SAVED)["rows"])
