"""A document that is given as a list of parts: passages, paragraphs or titled records."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from interp.readers.cells import listed, records, structured, text_of

_TEXT_KEYS = ("text", "paragraph_text", "passage_text", "page_content", "content", "sentences")
_MARKS = ("isgold", "is_gold", "is_supporting", "is_selected")
_LIST = list | tuple | np.ndarray


def joined_parts(cell: Any, typed: bool) -> tuple[Any, list[str]]:
    """The parts with blank lines between them, and those that are said to hold the answer.

    Text stays as it is, even if it is JSON, unless it is a list as Python writes one into a table.
    """
    if isinstance(cell, str):
        if typed or not re.match(r"""\[(['"].*'|\[?\{?')|\{'""", cell):
            return cell, []
        cell = _written(cell)
    parts = records(cell) or cell
    if not isinstance(parts, _LIST):
        return cell, []
    texts = [_text(part) for part in parts]
    marked = [x for x, part in zip(texts, parts, strict=True) if _is_marked(part)]
    return "\n\n".join(filter(None, texts)), marked


def _written(cell: str) -> Any:
    if cell.startswith("[["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(cell)
    if parts := records(structured(cell)):
        return parts if any(key in parts[0] for key in _TEXT_KEYS) else cell
    return listed(cell, True)


def _text(part: Any) -> str:
    """A title gets a line of its own."""
    if isinstance(part, Mapping):
        fields = {str(key).lower(): x for key, x in part.items()}
        if (key := next((key for key in _TEXT_KEYS if key in fields), None)) is None:
            raise ValueError(f"a part of the document is {part!r:.40}: give its text as 'text'")
        return "\n".join(filter(None, [_text(fields.get("title")), _text(fields[key])]))
    if not isinstance(part, _LIST):
        return "" if part is None else text_of(part, "a part of the document")
    if len(part) == 2 and isinstance(part[1], _LIST):  # HotpotQA's title and sentences
        return "\n".join(map(_text, part))
    return " ".join(_text(sentence).strip() for sentence in part)


def _is_marked(part: Any) -> bool:
    marks = map(part.get, _MARKS) if isinstance(part, Mapping) else ()
    return any(str(mark).lower() in ("true", "1") for mark in marks)
