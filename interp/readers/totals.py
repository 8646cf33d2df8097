"""Leaving out the rows of a table of outcomes that only add up others."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from interp.readers.tables import Table

_LABEL = r"(.*\b((sub)?totals?|sum|overall|average|avg|mean)|\W*all)\b.*"
_SURE_LABEL = r"\W*(grand |sub-?)?totals?\W*"
_LONGEST_LABEL = 40


def drop_totals(table: Table, outcome: str, whole: Callable[[str], int]) -> None:
    """A total is labelled as one, in any column, and has no position or else adds up. Counts that
    add up all the others in every column need no label. ``whole`` reads a count."""
    labels = _labels(table, _LABEL)
    labelled = labels.any(axis=1)
    if "total" not in table and not labelled.any():
        return
    place = table["position" if "position" in table else "phase"].astype(str)
    unplaced = ~place.str.contains(r"\d", na=False)
    is_total, unsure = labelled & unplaced, labelled & False
    if "total" in table:
        counts = pd.DataFrame({name: _read(table[name], whole) for name in (outcome, "total")})
        is_total |= _adds_up(table, counts, labelled, place, "sum")
        is_half = 2 * counts == counts.sum()
        positions = _read(place, whole)
        if len(counts) > 3:
            is_total |= is_half.all(axis=1) & (unplaced | (2 * positions == positions.sum()))
        # A model or an example of that name would have a row at each phase.
        sure = _labels(table, _SURE_LABEL)
        unsure = sure.loc[:, sure.sum() == 1].any(axis=1) & ~is_total
    else:
        cells = {"position": place, outcome: table[outcome]}
        numbers = pd.DataFrame({name: _read(x, _decimal) for name, x in cells.items()})
        for way in ("sum", "mean"):
            # A hit or a miss may equal its neighbours' by chance.
            is_total |= _adds_up(
                table, numbers, labelled & ~numbers[outcome].isin([0, 1]), place, way
            )
    if unsure.any():
        raise table.fault(
            int(unsure.argmax()),
            "is labelled as a total, and does not add up the other rows: delete it, or give it "
            "another label",
        )
    if is_total.any() and not is_total.all():
        lines = table.rows.index[is_total]
        more = f", with {len(lines) - 1} more" * (len(lines) > 1)
        table.notes.append(f"The total in {table.place} {lines[0]} was left out{more}")
        table.rows = table.rows[~is_total]


def _labels(table: Table, pattern: str) -> pd.DataFrame:
    """For each cell outside the outcomes, whether it is such a label."""
    found = pd.DataFrame(index=table.rows.index)
    outcomes = [table.names.get(name) for name in ("correct", "score", "total")]
    for heading in (heading for heading in table.rows if heading not in outcomes):
        cells = table.rows[heading].astype(str)
        short = cells[cells.str.len() <= _LONGEST_LABEL].drop_duplicates()
        found[heading] = cells.isin(short[short.str.fullmatch(pattern, case=False)])
    return found


def _adds_up(
    table: Table, numbers: pd.DataFrame, labelled: pd.Series, place: pd.Series, way: str
) -> pd.Series:
    """Which labelled rows are the sum or the mean of all the others, of the block above or below,
    of their model's, or of their model's at their position."""
    found = labelled & False
    if not labelled.any():
        return found
    above = labelled.shift(fill_value=False).cumsum()
    model = table["model"].astype(str) if "model" in table else 0 * above
    for group in (0 * above, above, labelled.cumsum(), model, [model, place]):
        rows = numbers.where(~labelled).groupby(group)
        # A spreadsheet may show a mean rounded.
        same = np.isclose(numbers, rows.transform(way), 0.01 if way == "mean" else 1e-9, 0)
        found |= labelled & same.all(axis=1) & (rows.transform("count").min(axis=1) > 1)
    return found


def _read(cells: pd.Series, parse: Callable[[str], float]) -> pd.Series:
    """NaN where a cell is no such number."""
    cells, numbers = cells.astype(str), {}
    for cell in cells.dropna().unique():
        with suppress(ValueError):
            numbers[cell] = parse(cell.strip())
    return cells.map(numbers).astype(float)


def _decimal(cell: str) -> float:
    return float(cell.replace(",", ".").replace("−", "-"))
