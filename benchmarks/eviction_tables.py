"""Every run of the study of eviction: ``python -m benchmarks.eviction_tables``."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.eviction_study import SUMMARY
from benchmarks.timing import print_table

Rows = Iterator[dict[str, object]]


def _points(value: float, ends: Sequence[float] = ()) -> str:
    each = [f"{round(100 * x):d}" for x in (value, *ends)]
    return each[0] + (f" [{each[1]}, {each[2]}]" if ends else "")


def _straddling(found: dict[str, Any]) -> dict[str, str]:
    return {
        "Inside": _points(found["inside"]),
        "Straddling": _points(found["straddling"]),
        "Cost": _points(found["straddle_cost"], found["straddle_cost_ci"]),
    }


def _mean(found: dict[str, Any]) -> str:
    return _points(sum(found["accuracy"]) / len(found["accuracy"]))


def recall(summary: dict[str, Any], cut: str) -> Rows:
    for row in (row for row in summary["recall"] if row["cut"] == cut):
        remedied = _straddling(row["ahead"])
        yield {
            "Model, length": f"{row['size']}, {row['length']:,}",
            "Fact": row["fact"],
            "Kept": row["keep"],
            "Dense": _points(row["dense"]),
            **_straddling(row["plain"]),
            "With `ahead`: inside": remedied["Inside"],
            "straddling": remedied["Straddling"],
            "Gain": _points(row["gain"][0], row["gain"][1:]),
        }


def one_token(summary: dict[str, Any]) -> Rows:
    for row in (row for row in summary["recall"] if row["fact"] == "digit"):
        yield {
            "Kept": row["keep"],
            "Dense": _points(row["dense"]),
            "ChunkKV": _mean(row["plain"]),
            "With `ahead`": _mean(row["ahead"]),
            "Gain": _points(row["gain"][0], row["gain"][1:]),
        }


def loss(summary: dict[str, Any]) -> Rows:
    for row in summary["loss"]:
        yield {
            "Length": f"{row['length']:,}",
            "Kept": row["keep"],
            "Dense": f"{row['dense']:.3f}",
            "ChunkKV": f"{row['plain']:.3f}",
            "With `ahead`": f"{row['ahead']:.3f}",
            "Change": "{:+.3f} [{:+.3f}, {:+.3f}]".format(*row["change"]),
        }


def checks(summary: dict[str, Any]) -> Rows:
    names = {"grid": "The grid moves", "text": "The text moves"}
    names |= {"needle in": "The fact's chunks forced in", "other in": "As many others forced in"}
    names |= {"needle out": "The fact's chunks forced out", "keep all": "Every chunk kept"}
    return ({"Run": name, **_straddling(summary["checks"][key])} for key, name in names.items())


def main() -> None:
    summary = json.loads(SUMMARY.read_text())
    tables = {
        "Recall in %, with the cut after the prompt": recall(summary, "prompt"),
        "With the cut before the question": recall(summary, "document"),
        "The cause: codes on the 135M model, with 6 of 26 chunks": checks(summary),
        "A fact of one token, on the 135M model at 256 tokens": one_token(summary),
        "The 135M model's loss on ordinary text, in nats": loss(summary),
    }
    for title, rows in tables.items():
        print(f"{title}\n")
        print_table(rows)
        print()


if __name__ == "__main__":
    main()
