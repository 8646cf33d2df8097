"""The rows of CSV and TSV text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from interp.common.limits import MAX_ITEM_CHARACTERS
from interp.errors import InterpError

# The line on which a row starts, and its cells.
Row = tuple[int, list[str]]
HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"


def delimited_rows(path: Path, text: str, known: Callable[[Iterable[str]], int]) -> Iterator[Row]:
    """From the header on. ``known`` counts the headings that are wanted, by which it is found."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ITEM_CHARACTERS))
    data = text.encode(errors="surrogatepass")
    del text
    start, separator, header = _find_header(_lines(data), known)
    # Spaces after separators are padding only if the header has them. Else they are indentation.
    padded = f"{separator} " in header and not header.startswith(" ")

    def rows(quoting: int) -> Iterator[Row]:
        how: Any = {"delimiter": separator, "quoting": quoting, "skipinitialspace": padded}
        reader, done = csv.reader(islice(_lines(data), start, None), strict=True, **how), start
        try:
            for cells in reader:
                yield done + 1, cells
                done = start + reader.line_num
        except csv.Error as error:
            cause = str(error)
            if "end of data" in cause or start + reader.line_num > done + 1:
                cause = "a quote is never closed, or not at the end of its cell"
            elif "expected after" in cause:
                cause = 'text follows a closing quote: quote the whole cell, and write " as ""'
            raise InterpError(f"{path}, line {done + 1}: {cause}") from None

    if separator == "\t" and b'"' in data and _quotes_are_text(rows, header.count("\t") + 1):
        return rows(csv.QUOTE_NONE)
    return rows(csv.QUOTE_MINIMAL)


def _quotes_are_text(rows: Callable[[int], Iterator[Row]], width: int) -> bool:
    """Many programs write TSV with no quoting. Then every line is a whole row, and reading its
    quotes as marks would fail or join some lines."""
    widths = [len(cells) for _, cells in rows(csv.QUOTE_NONE) if cells]
    if set(widths) != {width}:
        return False
    try:
        return sum(len(cells) == width for _, cells in rows(csv.QUOTE_MINIMAL)) != len(widths)
    except InterpError:
        return True


def _lines(data: bytes) -> Iterator[str]:
    # StringIO would hold four bytes for each character.
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogatepass", newline="\n")


def _find_header(
    lines: Iterator[str], known: Callable[[Iterable[str]], int]
) -> tuple[int, str, str]:
    """The first line and separator that give the most known headings. Titles come before it."""
    best, found = (-1, False), (0, ",", "")
    for number, line in enumerate(islice(lines, HEADER_WITHIN)):
        for separator in _SEPARATORS if line.strip() else ():
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            if (score := (known(cells), len(cells) > 1)) > best:
                best, found = score, (number, separator, line)
    return found
