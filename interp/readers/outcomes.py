"""Reading results that were made elsewhere, as counts by model, example and position."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from interp.common.files import PathLike
from interp.common.limits import MAX_COUNT, MAX_MODELS
from interp.readers.tables import Table, is_blank, read_table

ALL = "all"

_COLUMNS = {"model": (), "example": ("example id",), "position": (), "correct": (), "total": ()}
_VERDICTS = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(\1\d{3})*")
_SUM = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"\d([.,]\d{1,17})?e\+?[01]?\d", re.IGNORECASE)
_WHOLE = re.compile(r"\+?(\d{1,18})([.,]0+)?")


def read_outcomes(path: PathLike) -> pd.DataFrame:
    """Columns ``model`` (categorical), ``example`` (a number, or -1), ``position``, ``correct``
    and ``total``."""
    table = read_table(path, _COLUMNS)
    table.require("position", "correct")
    labels = (table.columns[name][-1] for name in table.columns.keys() - {"correct", "total"})
    if len(table.lines) > 1 and any(_SUM.fullmatch(str(label).strip()) for label in labels):
        for cells in (table.lines, *table.columns.values()):
            cells.pop()
    counted = "total" in table.columns
    models, names = np.zeros(len(table.lines), np.int64), [ALL]
    if "model" in table.columns:
        models, names = _labels(table, "model")
        if len(names) > MAX_MODELS:
            first = int((models == MAX_MODELS).argmax())
            raise table.fault(first, f"more models than the limit of {MAX_MODELS}")
    rows = pd.DataFrame(
        {
            "model": pd.Categorical.from_codes(models, pd.Index(names)),
            "example": _labels(table, "example")[0] if "example" in table.columns else -1,
            "position": _parsed(table, "position", _whole),
            "correct": _parsed(table, "correct", _whole if counted else _verdict),
            "total": _parsed(table, "total", _whole) if counted else 1,
        }
    )
    if len(above := np.flatnonzero(rows.correct > rows.total)):
        row = rows.iloc[above[0]]
        raise table.fault(above[0], f"correct is {row.correct}, above its total of {row.total}")
    if len(past := np.flatnonzero(rows.total.clip(upper=MAX_COUNT + 1).cumsum() > MAX_COUNT)):
        raise table.fault(past[0], f"the totals pass the limit of {MAX_COUNT:,}")
    if counted or "example" in table.columns:
        _refuse_repeats(table, rows)
    return rows


def _refuse_repeats(table: Table, rows: pd.DataFrame) -> None:
    keys = rows[["model", "example", "position"]]
    if len(repeats := np.flatnonzero(keys.duplicated())):
        first = int((keys == keys.iloc[repeats[0]]).all(axis=1).argmax())
        named = (name for name in keys if name in table.columns)
        same = ", ".join(f"{name} {table.columns[name][first]!s:.40}" for name in named)
        raise table.fault(repeats[0], f"repeats {table.place} {table.lines[first]} ({same})")


def _labels(table: Table, column: str) -> tuple[np.ndarray, list[str]]:
    """A number for each row, and the label behind each number."""
    numbers: dict[str, int] = {}

    def number(cell: str) -> int:
        return numbers.setdefault(cell, len(numbers))

    return _parsed(table, column, number), list(numbers)


def _parsed(table: Table, column: str, parse: Callable[[str], int]) -> np.ndarray:
    """Each distinct cell is parsed once."""
    cells: list[Any] = table.columns[column]
    codes, distinct = pd.factorize(np.array(["" if c is None else str(c) for c in cells], object))
    values = np.empty(len(distinct), np.int64)
    for code, cell in enumerate(distinct):
        try:
            if is_blank(cell):
                raise ValueError("is missing")
            values[code] = parse(cell.strip())
        except ValueError as error:
            raise table.fault(int((codes == code).argmax()), f"{column} {error}") from None
    return np.asarray(values[codes])


def _whole(cell: str) -> int:
    if cell.isascii() and cell.isdigit() and len(cell) <= 18:  # Most cells need no pattern.
        return int(cell)
    if _SCIENTIFIC.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        if int(number.as_tuple().exponent) > 0:
            raise ValueError(f"is {cell!r}, whose last digits may be rounded away: write them all")
        if number == int(number) < 10**18:
            return int(number)
    if grouped := _GROUPED.fullmatch(cell):
        if not grouped[2] and grouped[1] in ".," and cell.endswith("000"):
            raise ValueError(f"is {cell!r}, which may or may not mean thousands: write digits only")
        if grouped[1] != "." or grouped[2]:
            return int(re.sub(r"\D", "", cell)[:18])
    if not (plain := _WHOLE.fullmatch(cell)):
        raise ValueError(f"is {cell[:40]!r}: expected a whole number from 0, in digits")
    return int(plain[1])


def _verdict(cell: str) -> int:
    if re.fullmatch(r"[01]([.,]0+)?", cell):
        return int(cell[0])
    if cell.lower() not in _VERDICTS:
        raise ValueError(
            f"is {cell[:40]!r}: expected 0/1, true/false or yes/no, or a total column for counts"
        )
    return _VERDICTS[cell.lower()]
