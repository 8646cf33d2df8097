"""Lists and mappings that a table holds in one cell, as values or written out as text."""

import ast
import json
import re
from typing import Any

import numpy as np

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMBER = r"[-+]?\d[\d.eE+-]*+"
# How pandas writes a NumPy array that stands inside a mapping.
_ARRAY = re.compile(r"array\((\[.*?\])(?:,\s*dtype=[^()]*)?\)", re.DOTALL)


def structured(cell: Any) -> Any:
    """A mapping, or a list of mappings, that JSON or Python wrote as text. Else the cell itself."""
    if not isinstance(cell, str) or not re.match(r"""\s*(\[\s*)?\{\s*["']""", cell):
        return cell
    try:
        return json.loads(cell, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        pass
    try:
        return ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", _ARRAY.sub(r"\1", cell.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def listed(cell: Any, typed: bool) -> list[Any]:
    """A list stays one, also as JSON, Python or numpy write it into a cell of text.

    In a ``typed`` format, text such as ``[1, 2]`` is meant as text.
    """
    if not isinstance(cell, str):
        is_listlike = isinstance(cell, list | tuple | np.ndarray)
        return list(cell) if is_listlike else [cell]
    item = _QUOTED if typed else f"{_QUOTED}|{_NUMBER}"
    if not re.fullmatch(rf"\s*\[\s*(?:(?:{item})\s*+,?\s*+)*+\]\s*", cell, re.DOTALL):
        return [cell]
    return [_unquoted(found) for found in re.findall(item, cell, re.DOTALL)]


def records(cell: Any) -> list[dict[Any, Any]]:
    """A list of mappings, also from the mapping of lists that Arrow makes of one; else none."""
    if isinstance(cell, dict):
        lists = {key: x for key, x in cell.items() if isinstance(x, list | np.ndarray)}
        if len({*map(len, lists.values())}) != 1:
            return []
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    is_list = isinstance(cell, list | tuple | np.ndarray)
    return list(cell) if is_list and all(isinstance(x, dict) for x in cell) else []


def text_of(cell: Any, what: str) -> str:
    """Raises rather than give the ``repr`` of a list or a mapping."""
    if isinstance(cell, list | tuple | dict | bytes | np.ndarray) or cell is None:
        raise ValueError(f"{what} is {cell!r:.40}, and should be text")
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _unquoted(text: str) -> str:
    for read in (json.loads, ast.literal_eval) if text[0] in "'\"" else ():
        try:
            return str(read(text))
        except (ValueError, SyntaxError):
            continue
    return text.strip("'\"")
