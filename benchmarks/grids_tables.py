"""Every run of the study of extra grids: ``python -m benchmarks.grids_tables``.

The first table has the worst phase and the mean. S is the stride, and bold meets the target.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.grids_study import SAVED, meets_target
from benchmarks.timing import print_table
from interp.common.files import read_json

Rows = Iterator[dict[str, object]]
CONTROLS = {
    "other layers": "Other",
    "raised scores": "Raised",
    "same grid": "Same",
    "average": "Average",
}


def _level(row: dict[str, Any]) -> str:
    return f"{100 * min(row['accuracy']):.0f}/{100 * np.mean(row['accuracy']):.0f}"


def levels(study: dict[str, Any]) -> Rows:
    for name, found in study.items():
        rows, old = found["rows"], found["rows"]["as trained"]
        cells = {
            "Model": f"`{name}`",
            "Best": f"{100 * max(old['accuracy']):.0f}",
            "Old": _level(old),
        }
        for where, suffix in (("", ""), (" chosen", ", chosen layers")):
            for k, label in ((2, "2"), (4, "4"), (len(old["accuracy"]), "S")):
                row = rows.get(f"{k} grids{suffix}")
                mark = "**" if row and meets_target(row, old) else ""
                cells[label + where] = f"{mark}{_level(row)}{mark}" if row else ""
        yield cells | {y: _level(rows[x]) if x in rows else "" for x, y in CONTROLS.items()}


def runs(study: dict[str, Any]) -> Rows:
    for name, found in study.items():
        for label, row in found["rows"].items():
            low, high = (f"{100 * x:.0f}" for x in row["change_ci"]["worst"])
            yield {
                "Model": f"`{name}`",
                "Run": label.replace("chosen layers", " ".join(found["chosen"])),
                "Accuracy by phase, %": " ".join(f"{100 * x:.0f}" for x in row["accuracy"]),
                "Worst phase gains": f"[{low}, {high}]",
                "Loss": "" if row["loss"] is None else f"{row['loss']:.3f}",
                "Cache": f"{row['cache']:.2f}",
                "Seconds": f"{row['seconds']:.0f}",
            }


def main() -> None:
    for table in (levels, runs):
        print_table(table(read_json(SAVED)))
        print()


if __name__ == "__main__":
    main()
