"""Every run of the study of seeds: ``python -m benchmarks.seeds.tables``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchmarks.seeds.runs import CODE, FAMILIES
from interp.common.files import read_json
from interp.reproduction.swap import LEAST_LEAD
from interp.reproduction.verdicts import STUDY

Rows = Sequence[Mapping[str, Any]]


def tables(rows: Rows) -> list[str]:
    code = [row for row in rows if row["family"] in CODE]
    heads = [row for row in rows if row["family"] not in (*CODE, *FAMILIES)]
    return [
        *(_by_training([row for row in rows if row["family"] == name]) for name in FAMILIES),
        _table(
            ["Model", "Seed", "Accuracy by phase, %", "Period", "Floor, %", "Held-out loss"],
            ([x["family"], x["seed"], *_cells(x), *_of_text(x)] for x in code),
        ),
        _table(
            ["Heads in a layer", "Seed", "Accuracy by phase, %", "Period"],
            ([x["heads"], x["seed"], *_cells(x)] for x in sorted(heads, key=lambda x: x["heads"])),
        ),
    ]


def _by_training(rows: Rows) -> str:
    by_seed: dict[int, list[object]] = {}
    for row in rows:
        by_seed.setdefault(row["seed"], [row["seed"]]).extend(_cells(row))
    steps = sorted({row["steps"] for row in rows})
    names = [name for count in steps for name in (f"After {count:,} steps, %", "Period")]
    return _table([f"`{rows[0]['family']}`'s seed", *names], by_seed.values())


def _cells(row: Mapping[str, Any]) -> list[str]:
    guesses = row["swap"] is not None and row["swap"][0] < LEAST_LEAD
    accuracy = " ".join(f"{100 * share:.0f}" for share in row["accuracy"])
    return [accuracy, f"{row['period'] or 'none'}{'; no recall' if guesses else ''}"]


def _of_text(row: Mapping[str, Any]) -> list[str]:
    return [f"{100 * row['floor']:.0f}", f"{row['held_out_loss']:.3f}"]


def _table(columns: list[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


if __name__ == "__main__":
    print(*tables(read_json(STUDY)["runs"]), sep="\n")
