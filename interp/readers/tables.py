"""Reading rows that a person or a spreadsheet saved: CSV, TSV, JSONL or a JSON list."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from interp.common.files import PathLike
from interp.common.limits import MAX_ITEM_CHARACTERS, MAX_TABLE_BYTES
from interp.errors import InterpError
from interp.readers.settings import decode_text

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    """The columns that were asked for and found, and the line on which each row starts.

    A cell is ``None`` where a row has none. ``others`` names the columns that were left out.
    """

    path: Path
    columns: dict[str, list[Any]]
    lines: list[int]
    header_line: int
    others: tuple[str, ...]
    place: str = "line"

    def fault(self, row: int, cause: str) -> InterpError:
        return InterpError(f"{self.path}, {self.place} {self.lines[row]}: {cause}")

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.columns:
                found = ", ".join([*self.columns, *self.others])[:200]
                raise InterpError(
                    f"{self.path}, {self.place} {self.header_line}: "
                    f"no column {name!r} among {found}"
                )


def read_text(source: PathLike) -> str:
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InterpError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes: split it")
        with path.open("rb") as file:
            data = file.read(MAX_TABLE_BYTES)
    except OSError as error:
        raise InterpError(f"cannot read {path}: {error.strerror}") from None
    text = decode_text(data)
    if "\0" in text or data.startswith(b"PK\x03\x04"):
        raise InterpError(f"{path} is not text: save it as CSV, JSONL or plain text, in UTF-8")
    if not text.strip():
        raise InterpError(f"{path} is empty")
    return text


def read_table(source: PathLike, names: Mapping[str, Sequence[str]]) -> Table:
    """``names`` gives each wanted column its other spellings. Case and spacing do not matter."""
    path, text = Path(source).expanduser(), read_text(source)
    spellings = {_plain(other): name for name, others in names.items() for other in (name, *others)}

    def column(heading: object) -> str | None:
        return spellings.get(_plain(str(heading)))

    is_json = re.match(r"\s*(\{|\[\s*[{\]])", text) or path.suffix.lower() in (".jsonl", ".json")
    table = _records(path, text, column) if is_json else _delimited(path, text, column)
    if not table.lines:
        raise InterpError(f"{path} has no rows")
    return table


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading).casefold()


Column = Callable[[object], str | None]


def _places(where: str, headings: Sequence[str], column: Column) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, heading in enumerate(headings):
        if (name := column(heading)) in places:
            raise InterpError(
                f"{where}: {headings[places[name]]!r} and {heading!r} both give the {name}"
            )
        if name is not None:
            places[name] = place
    return places


def _delimited(path: Path, text: str, column: Column) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ITEM_CHARACTERS))
    start, separator = _find_header(text, column)
    source = islice(io.StringIO(text), start, None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    header = next(reader)
    places = _places(f"{path}, line {start + 1}", header, column)
    rows, lines, done, width = [], [], reader.line_num, len(header)
    try:
        for row in reader:
            line, done = start + done + 1, reader.line_num
            if row == header or not "".join(row).strip():
                continue
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InterpError(
                        f"{path}, line {line}: {len(row)} cells under {width} headings: "
                        f"quote any cell that holds {separator!r}"
                    )
                if row[-1].count("\n") and text.count('"') % 2:
                    raise InterpError(f"{path}, line {line}: a quote is never closed")
                row += [""] * (width - len(row))
            rows.append(row)
            lines.append(line)
    except csv.Error as error:
        raise InterpError(f"{path}, line {start + done + 1}: {error}") from None
    columns = {name: [row[place] for row in rows] for name, place in places.items()}
    others = tuple(heading.strip() for heading in header if not column(heading))
    return Table(path, columns, lines, start + 1, others)


def _find_header(text: str, column: Column) -> tuple[int, str]:
    """The first line and separator that give the most known headings. Titles come before it."""
    best, found = (-1, False), (0, ",")
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
        for separator in _SEPARATORS if line.strip() else ():
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            known = len({column(cell) for cell in cells} - {None})
            if (score := (known, len(cells) > 1)) > best:
                best, found = score, (number, separator)
    return found


def _records(path: Path, text: str, column: Column) -> Table:
    columns: dict[str, list[Any]] = {}
    layouts: dict[tuple[str, ...], list[tuple[list[Any], str]]] = {}
    lines: list[int] = []
    place = "item" if text.lstrip().startswith("[") else "line"
    for line, record in _json_values(path, text):
        if not isinstance(record, dict):
            raise InterpError(f"{path}, {place} {line}: expected a JSON object")
        if (keys := tuple(record)) not in layouts:
            places = _places(f"{path}, {place} {line}", keys, column)
            layouts[keys] = [(columns.setdefault(n, []), keys[at]) for n, at in places.items()]
        for cells, key in layouts[keys]:
            if len(cells) < len(lines):
                cells += [None] * (len(lines) - len(cells))
            cells.append(record[key])
        lines.append(line)
    for cells in columns.values():
        cells += [None] * (len(lines) - len(cells))
    others = dict.fromkeys(key for keys in layouts for key in keys if not column(key))
    return Table(path, columns, lines, lines[0] if lines else 1, tuple(others), place)


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The items of a list, or values one after another, each on any number of lines."""
    decode, space = json.JSONDecoder().raw_decode, re.compile(r"[\s\ufeff]*").match
    at, counted, line = 0, 0, 1
    while (gap := space(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise InterpError(f"{path}, line {line}: not valid JSON ({cause})") from None
        yield from enumerate(value, start=1) if isinstance(value, list) else [(line, value)]
