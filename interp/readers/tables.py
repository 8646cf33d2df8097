"""Reading a table that a person or a program saved: CSV, TSV, JSON, Parquet or Excel."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import MAX_TABLE_ROWS
from interp.errors import InterpError, nearest
from interp.readers import shown
from interp.readers.delimited import HEADER_WITHIN, Row, delimited_rows
from interp.readers.text import read_text, require_size

# Each wanted column's spellings, as groups. A group counts only if no earlier one is there.
Spellings = Mapping[str, Sequence[str]]
_CHUNK = 50_000


@dataclass
class Table:
    """Cells are text as it was written, ``None`` or NaN if absent, or a list from a typed format.

    Attributes:
        rows: Under their own headings, and indexed by the line on which each starts.
        names: Our name for each heading that is read.
        typed: Whether the format has lists of its own.
        notes: What was guessed or left out.
        unshown: For a spreadsheet's column, a number format whose cells could not be read as shown.
    """

    path: Path
    rows: pd.DataFrame
    header_line: int = 1
    place: str = "line"
    typed: bool = False
    notes: list[str] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    unshown: dict[str, str] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pd.Series:
        return self.rows[self.names[name]]

    @property
    def others(self) -> list[str]:
        """The headings that are not read, unless their columns are empty."""
        unread = (heading for heading in self.rows if heading not in self.names.values())
        return [heading for heading in unread if not is_empty(self.rows[heading]).all()]

    def fault(self, row: int, cause: str) -> InterpError:
        return InterpError(f"{self.path}, {self.place} {self.rows.index[row]}: {cause}")

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                raise InterpError(
                    f"{self.path}, {self.place} {self.header_line}: no column {name!r} among "
                    f"{', '.join(self.rows)[:200]}; {column_option(name)} names one"
                )

    def note_others(self) -> None:
        if others := self.others:
            listed = ", ".join(repr(heading[:40]) for heading in others)
            self.notes.append(f"Columns not read: {listed}; {column_option('OURS')} reads one")


def read_table(
    source: PathLike | Sequence[Mapping] | pd.DataFrame,
    spellings: Spellings,
    given: Mapping[str, str],
    encoding: str | None,
    as_shown: bool = False,
    reshape: Callable[[Table, Mapping[str, str]], Mapping[str, str]] = lambda table, given: given,
) -> Table:
    """``given`` maps our names to the user's headings. Case and spacing do not matter.

    With ``as_shown``, a spreadsheet's numbers and dates are read in their formats. ``reshape``
    may change the rows before their columns are named, and gives what is left of ``given``.
    """
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else Path("the table")
    if strange := [name for name in given if name.strip().lower() not in spellings]:
        raise InterpError(f"{column_option(strange[0], '...')}: ours are {', '.join(spellings)}")
    given = {name.strip().lower(): heading for name, heading in given.items()}
    groups = [*(group for each in spellings.values() for group in each), *spellings]
    wanted = {plain(word) for word in (*" ".join(groups).split(), *given.values())} - {""}

    def known(headings: Iterable[str]) -> int:
        return len(wanted.intersection(map(plain, headings)))

    if not isinstance(source, str | os.PathLike):
        table = _in_memory(path, source)
    elif path.suffix.lower() in (".parquet", ".xlsx"):
        table = _binary(path, known, as_shown)
    else:
        table = _textual(path, known, encoding)
    if table.rows.empty:
        raise InterpError(f"{path} has no rows")
    _name_columns(table, spellings, reshape(table, given))
    return table


def column_option(ours: str, theirs: str = "THEIRS") -> str:
    return spelled("columns", {ours: theirs})


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold()


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def is_empty(cells: pd.Series) -> pd.Series:
    return (
        cells.map(is_blank) if cells.dtype == object else cells.isna() | (cells.str.strip() == "")
    )


def _name_columns(table: Table, spellings: Spellings, given: Mapping[str, str]) -> None:
    where = f"{table.path}, {table.place} {table.header_line}"
    for name, theirs in given.items():
        found = [h for h in table.rows if h == theirs] or [
            h for h in table.rows if plain(h) == plain(theirs)
        ]
        if theirs and not found:
            raise InterpError(
                f"{where}: no column {theirs!r}; nearest: {nearest(theirs, table.rows)}"
            )
        if theirs:
            table.names[name] = found[0]
    for name in (name for name in spellings if name not in given):
        free = [heading for heading in table.rows if heading not in table.names.values()]
        first, *fallbacks = spellings[name] or [""]
        for group in (f"{name} {first}", *fallbacks):
            found = [heading for heading in free if plain(heading) in map(plain, group.split())]
            if len(found) > 1:
                raise InterpError(
                    f"{where}: {found[0].strip()!r} and {found[1].strip()!r} both give the {name}: "
                    f"choose with {column_option(name)}"
                )
            if found:
                table.names[name] = found[0]
                break


def _textual(path: Path, known: Callable[[Iterable[str]], int], encoding: str | None) -> Table:
    text, notes = read_text(path, encoding)
    if text.count("\n") > MAX_TABLE_ROWS:
        raise InterpError(f"{path} is over the limit of {MAX_TABLE_ROWS:,} lines: split it")
    if re.match(r"\s*(\{|\[\s*[{\]])", text) or {".jsonl", ".json"} & {
        *map(str.lower, path.suffixes[-2:])
    }:
        table = _records(path, text)
    else:
        rows = delimited_rows(path, text, known)
        del text
        table = _under_header(path, rows)
    table.notes += notes
    return table


def _column(cells: Sequence[Any]) -> Any:
    """Text goes into one buffer, which takes a fifth of the memory of Python's strings."""
    if set(map(type, cells)) <= {str, type(None)}:
        try:
            return pd.array(cells, dtype=pd.StringDtype("pyarrow", na_value=np.nan))
        except UnicodeError:
            pass
    return np.fromiter((_as_text(cell) for cell in cells), object, len(cells))


def _as_text(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | list | tuple):
        return [_as_text(item) for item in cell]
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, str | dict):
        return cell
    if pd.isna(cell):
        return None
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _under_header(path: Path, rows: Iterator[Row]) -> Table:
    first, header = next(rows)
    width, parts = len(header), []
    # A heading that comes twice is told apart by spaces, which no spelling minds.
    headings = [
        h.strip() + " " * [x.strip() for x in header[:i]].count(h.strip())
        for i, h in enumerate(header)
    ]
    while True:
        # One flat list: a list for each row would keep the garbage collector busy.
        lines: list[int] = []
        flat: list[str] = []
        line = 0
        for line, cells in islice(rows, _CHUNK):
            if cells == header or not "".join(cells).strip():
                continue
            lines.append(line)
            flat += cells if len(cells) == width else _fitted(cells, width, f"{path}, line {line}")
        if not line:
            break
        columns = {heading: _column(flat[i::width]) for i, heading in enumerate(headings)}
        parts.append(pd.DataFrame(columns, np.array(lines, np.int32)))
    return Table(path, pd.concat(parts) if parts else pd.DataFrame(), first)


def _fitted(cells: list[str], width: int, where: str) -> list[str]:
    if "".join(cells[width:]).strip():
        raise InterpError(
            f"{where}: {len(cells)} cells under {width} headings: "
            "quote any cell that holds the separator"
        )
    return (cells + [""] * width)[:width]


def _records(path: Path, text: str) -> Table:
    place = "item" if text.lstrip().startswith("[") else "line"
    values, parts = _json(path, text), []
    # Records may spell one key in several ways.
    spelt: dict[str, str] = {}
    while chunk := list(islice(values, _CHUNK)):
        for line, record in chunk:
            if not isinstance(record, dict):
                raise InterpError(f"{path}, {place} {line}: expected a JSON object")
        lines, records = zip(*chunk, strict=True)
        columns: dict[str, list[Any]] = {}
        for key in dict.fromkeys(key for record in records for key in record):
            cells = [record.get(key) for record in records]
            heading = spelt.setdefault(plain(key), key)
            if (earlier := columns.get(heading)) is not None:
                if any(
                    a is not None and b is not None for a, b in zip(earlier, cells, strict=True)
                ):
                    heading = f"{key} "
                else:
                    cells = [b if a is None else a for a, b in zip(earlier, cells, strict=True)]
            columns[heading] = [_as_text(c) if isinstance(c, bool) else c for c in cells]
        parts.append(pd.DataFrame({k: _column(x) for k, x in columns.items()}, np.array(lines)))
    rows = pd.concat(parts) if parts else pd.DataFrame()
    return Table(path, rows, rows.index[0] if parts else 1, place, typed=True)


def _json(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The items of a list, or values one after another. Numbers stay as they are written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=_unless_nan)
    space, at, counted, line = re.compile(r"[\s\ufeff]*").match, 0, 0, 1
    while (gap := space(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise InterpError(f"{path}, line {line}: not valid JSON ({cause})") from None
        yield from enumerate(value, start=1) if isinstance(value, list) else [(line, value)]


def _unless_nan(constant: str) -> str | None:
    return None if constant == "NaN" else constant


def _binary(path: Path, known: Callable[[Iterable[str]], int], as_shown: bool) -> Table:
    try:
        require_size(path, path.stat().st_size)
        return (
            _parquet(path)
            if path.suffix.lower() == ".parquet"
            else _workbook(path, known, as_shown)
        )
    except InterpError:
        raise
    except (OSError, ValueError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise InterpError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def _parquet(path: Path) -> Table:
    from pyarrow.parquet import read_metadata

    about = read_metadata(path)
    require_size(path, sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)))
    if about.num_rows > MAX_TABLE_ROWS:
        raise InterpError(f"{path} is over the limit of {MAX_TABLE_ROWS:,} rows: split it")
    return _of_frame(path, pd.read_parquet(path))


def _in_memory(name: Path, source: Sequence[Mapping] | pd.DataFrame) -> Table:
    if isinstance(source, pd.DataFrame):
        if source.columns.has_duplicates:
            raise InterpError(
                f"{name} has two columns named {source.columns[source.columns.duplicated()][0]!r}"
            )
        return _of_frame(name, source)
    for number, item in enumerate(source, start=1):
        if not isinstance(item, Mapping):
            raise InterpError(
                f"{name}, row {number}: expected a mapping with a document and an answer"
            )
    return _of_frame(name, pd.DataFrame([*map(dict, source)], dtype=object))


def _of_frame(path: Path, frame: pd.DataFrame) -> Table:
    frame = frame.reset_index(drop=not any(frame.index.names))

    def text(cells: pd.Series) -> Any:
        if cells.dtype.kind in "iu":
            return cells.astype(pd.StringDtype("pyarrow", na_value=np.nan)).array
        return _column([*map(_as_text, cells)])

    rows = pd.DataFrame({str(name): text(cells) for name, cells in frame.items()}, frame.index + 1)
    return Table(path, rows, place="row", typed=True)


def _workbook(path: Path, known: Callable[[Iterable[str]], int], as_shown: bool) -> Table:
    """The sheet, and the row in it, with the most known headings."""
    with zipfile.ZipFile(path) as packed:
        require_size(path, sum(member.file_size for member in packed.infolist()))
    from openpyxl import load_workbook

    strange: dict[tuple[str, int, int], str] = {}

    def text(cell: Any) -> str:
        value = cell.value
        try:
            value = (
                shown.as_shown(value, cell.number_format)
                if as_shown and value is not None
                else value
            )
        except (ValueError, ArithmeticError):
            strange[cell.parent.title, cell.row, cell.column] = cell.number_format
        return _as_text(value) or ""

    sheets = {}
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            rows = [[*map(text, row)] for row in sheet.iter_rows()]
            if any(map(any, rows)):
                width = max(map(len, rows))
                sheets[sheet.title] = [row + [""] * (width - len(row)) for row in rows]
    if not sheets:
        raise InterpError(f"{path} is empty")
    places = (
        (name, at) for name, rows in sheets.items() for at in range(len(rows[:HEADER_WITHIN]))
    )
    name, at = max(places, key=lambda place: known(sheets[place[0]][place[1]]))
    table = _under_header(path, enumerate(sheets[name][at:], start=at + 1))
    table.place = "row"
    for (title, row, column), form in strange.items():
        if title == name and row in table.rows.index:
            table.unshown[table.rows.columns[column - 1]] = form
    if len(sheets) > 1:
        table.notes.append(f"Of {len(sheets)} sheets, only {name!r} was read")
    return table
