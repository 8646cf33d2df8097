"""Reading results that were made elsewhere, as counts by model, example and position."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import spelled
from interp.common.limits import MAX_COUNT, MAX_MODELS
from interp.errors import InterpError
from interp.readers.tables import Table, column_option, is_empty, read_table
from interp.readers.totals import drop_totals

ALL = "all"

_COLUMNS = {
    "model": ("", "condition"),
    "filter": ("", "scorer", "metric"),
    "example": ("example_id", "prompt_id item_id question_id sample_id", "item"),
    "position": (),
    "phase": (),
    "correct": ("", "is_correct"),
    "score": (),
    "total": (),
    "run": ("repeat run_id run_index repeat_id repeat_index repeat_idx", "rep trial epoch attempt"),
    "type": ("", "event"),
}
MOST_GROUPS = 128
_LARGEST_SCORE = 1e30
_VERDICTS = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
# Inspect writes the first two.
_VERDICTS |= {"c": 1, "i": 0, "correct": 1, "incorrect": 0}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(\1\d{3})*")
_SCIENTIFIC = re.compile(r"\d([.,]\d{1,17})?e\+?[01]?\d", re.IGNORECASE)
_WHOLE = re.compile(r"\+?(\d{1,18})([.,]0+)?")


def read_outcomes(
    path: Any, given: Mapping[str, str], encoding: str | None, modulus: int | None
) -> tuple[pd.DataFrame, bool, list[str]]:
    """Columns ``model`` (categorical), ``example`` (a number, or -1), ``position``, ``correct``
    and ``total``; whether the positions are only phases; and notes on the reading. A ``score``
    replaces ``correct``, unless it is all 0 or 1."""
    table = read_table(path, _COLUMNS, given, encoding)
    is_score = "score" in table and ("correct" not in table or "score" in map(str.lower, given))
    if is_score and "total" in table:
        raise InterpError(f"{table.path} has a score and a total: give a row for each prompt")
    table.names.pop("correct" if is_score else "score", None)
    outcome = "score" if is_score else "correct"
    table.require("phase" if "phase" in table else "position", outcome)
    _drop_other_records(table, outcome)
    drop_totals(table, outcome, _whole)
    counted = "total" in table
    models, names = _models(table)
    rows = pd.DataFrame(
        {
            "model": pd.Categorical.from_codes(models, pd.Index(names)),
            "example": _distinct(table, "example")[0] if "example" in table else -1,
            "position": _positions(table, modulus),
            "correct": _scores(table)
            if is_score
            else _parsed(table, "correct", _whole if counted else _verdict),
            "total": _parsed(table, "total", _whole) if counted else 1,
        },
        copy=False,
    )
    if is_score and not rows.correct.isin([0, 1]).all():
        rows = rows.rename(columns={"correct": "score"})
    elif len(above := np.flatnonzero(rows.correct > rows.total)):
        row = rows.iloc[above[0]]
        raise table.fault(above[0], f"correct is {row.correct}, above its total of {row.total}")
    if len(past := np.flatnonzero(rows.total.clip(upper=MAX_COUNT + 1).cumsum() > MAX_COUNT)):
        raise table.fault(past[0], f"the totals pass the limit of {MAX_COUNT:,}")
    if counted or "example" in table:
        _check_repeats(table, rows)
    table.note_others()
    are_phases = "phase" in table or modulus is None or rows.position.max() <= modulus
    return rows, bool(are_phases), table.notes


def _drop_other_records(table: Table, outcome: str) -> None:
    """A log may start or end with records that are no outcomes, and have fields of their own."""
    places = [name for name in ("position", "phase") if name in table]
    no_place = np.logical_and.reduce([is_empty(table[name]) for name in places])
    no_outcome = is_empty(table[outcome]).to_numpy()
    other = no_place & no_outcome if table.typed else np.zeros_like(no_place)
    if "type" in table and not (whole := table["type"][~(no_place | no_outcome)]).empty:
        other |= (no_place | no_outcome) & ~table["type"].isin(whole.unique()).to_numpy()
    if other.any() and not other.all():
        first = f"{table.place} {table.rows.index[other.argmax()]}"
        table.notes.append(f"{other.sum()} record(s) with no outcome were skipped, from {first}")
        table.rows = table.rows[~other]
    for name in ("model", "example", "total", "run"):
        if name in table and other.any() and is_empty(table[name]).all():
            del table.names[name]


def _models(table: Table) -> tuple[np.ndarray, list[str]]:
    """Filters judge the same replies in different ways, so each has a profile of its own."""
    models = np.zeros(len(table.rows), np.int32)
    names: Any = [ALL]
    if "model" in table:
        models, names = _distinct(table, "model")
    if "filter" in table and table["filter"].astype(str).nunique() > 1:
        filters, ways = _distinct(table, "filter")
        models, pairs = pd.factorize(models.astype(np.int64) * len(ways) + filters)
        names = [
            f"{names[model]}, {ways[way]}" if "model" in table else ways[way]
            for model, way in (divmod(pair, len(ways)) for pair in pairs[: MAX_MODELS + 1])
        ]
    if len(names) > MAX_MODELS:
        first = int((models == MAX_MODELS).argmax())
        raise table.fault(first, f"more models than the limit of {MAX_MODELS}")
    return models, list(names)


def _positions(table: Table, modulus: int | None) -> np.ndarray:
    """Phases stand in for positions, if there are none or nothing to fold them by."""
    if "position" in table:
        positions = _parsed(table, "position", _whole)
        are_groups = positions.min() == 0 and positions.max() < MOST_GROUPS
        if "phase" not in table or modulus is not None or are_groups:
            table.names.pop("phase", None)
            return positions
        del table.names["position"]
    phases = _parsed(table, "phase", _whole)
    if modulus is not None and (phases.max() + 1) % modulus:
        cause = (
            f"the phases run up to {phases.max()}, so they do not fold by "
            f"{spelled('modulus', modulus)}"
        )
        raise table.fault(int(phases.argmax()), cause)
    return phases


def _check_repeats(table: Table, rows: pd.DataFrame) -> None:
    """Runs of one prompt stay with their example. A stray repeat is a mistake."""
    keys = rows[["model", "example", "position"]]
    if "run" in table:
        keys = keys.assign(run=_distinct(table, "run")[0])
    order = np.lexsort([np.asarray(getattr(x.array, "codes", x)) for _, x in keys.items()])
    same = np.ones(len(order) - 1, bool)
    for _, cells in keys.items():
        ordered = np.asarray(getattr(cells.array, "codes", cells))[order]
        same &= ordered[1:] == ordered[:-1]
    if not same.any():
        return
    if "run" not in table and "total" not in table and 2 * same.sum() >= len(order):
        table.notes.append("Prompts come more than once, and are taken as repeated runs")
        return
    if "example" in table:
        sizes = keys.groupby(
            [x for x in keys if x != "position"], observed=True
        ).position.transform("size")
        if sizes.nunique() == 1 and keys.example.nunique() > 1 and 2 * same.sum() < len(order):
            # A stray copy would give its example a row more than the others.
            table.notes.append(
                f"{same.sum()} row(s) share a position with another of their example"
            )
            return
    at = np.flatnonzero(same)[order[1:][same].argmin()]
    named = (name for name in ("model", "example", "position", "phase", "run") if name in table)
    shared = ", ".join(f"{name} {table[name].iloc[order[at]]!s:.40}" for name in named)
    raise table.fault(
        order[at + 1],
        f"repeats {table.place} {table.rows.index[order[at]]} ({shared}); if a column tells runs "
        f"apart, give {column_option('run')}",
    )


def _distinct(table: Table, column: str) -> tuple[np.ndarray, pd.Series]:
    """A number for each row, and the trimmed text behind each number."""
    cells = table[column]
    if (missing := is_empty(cells)).any():
        raise table.fault(int(missing.argmax()), f"{column} is missing")
    codes, distinct = pd.factorize((cells.map(str) if cells.dtype == object else cells).str.strip())
    return codes.astype(np.int32), pd.Series(distinct)


def _parsed(table: Table, column: str, parse: Callable[[str], int]) -> np.ndarray:
    """Plain numbers are converted together, and any other distinct cell is parsed once."""
    cells = table[column]
    if parse is _whole and cells.dtype != object and cells.str.fullmatch("[0-9]{1,18}").all():
        return np.asarray(cells.astype("int64[pyarrow]"), np.int64)
    codes, distinct = _distinct(table, column)
    values = np.empty(len(distinct), np.int64)
    for code, cell in enumerate(distinct):
        try:
            values[code] = parse(cell)
        except ValueError as error:
            raise table.fault(int((codes == code).argmax()), f"{column} {error}") from None
    return np.asarray(values[codes])


def _scores(table: Table) -> np.ndarray:
    """A decimal comma will do, unless it may mark thousands."""
    codes, cells = _distinct(table, "score")
    words = cells.str.lower().map(_VERDICTS)
    numbers = pd.to_numeric(cells.str.translate(str.maketrans(",−", ".-")), errors="coerce").fillna(
        words
    )
    values, unclear = numbers.to_numpy(np.float64), cells.str.fullmatch(r"[-−+]?[1-9]\d{0,2},\d{3}")
    if (cells.str.contains(",") & ~unclear).any():  # Another cell shows what a comma means.
        unclear[:] = False
    if (odd := (~(np.abs(values) < _LARGEST_SCORE) | unclear.to_numpy(bool))[codes]).any():
        row = int(odd.argmax())
        raise table.fault(
            row, f"score is {cells[codes[row]][:40]!r}: expected a number, such as -1.25"
        )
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
            f"is {cell[:40]!r}: expected 0/1, true/false, yes/no or C/I, a total column for "
            f"counts, or {column_option('score')} for any number"
        )
    return _VERDICTS[cell.lower()]
