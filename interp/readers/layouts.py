"""Items from a table, in our layout or in that of LongBench, RULER, kvpress or Inspect."""

import ast
import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from statistics import median
from string import ascii_uppercase
from typing import Any

from interp.common.limits import MAX_EXAMPLES
from interp.errors import InterpError
from interp.readers.items import Item, Items
from interp.readers.tables import Table, is_blank, plain, read_table

_COLUMNS = {
    "id": ("item", "index"),
    "document": ("context text prompt passage", "clean clean_prompt"),
    "question": ("query",),
    "messages": (),
    "answer": ("answers expected expected_answer", "target targets outputs"),
    "answer_prefix": (),
    "choices": (),
    "fact": (),
    "rival": ("", "corrupt_answer corrupted_answer"),
    "corrupt": ("corrupted corrupt_document corrupt_prompt corrupted_prompt",),
    "corrupt_question": (),
    "filler": (),
    "filler_tokens": (),
}
# Words in a heading that say what its column is.
_ASKING = {"q", "question", "query", "input", "instruction", "ask", "request", "problem", "prompt"}
_ABOUT = set(
    """id ids index note notes comment comments source url title tag tags category label dataset
    task split lang language length tokens metadata domain difficulty classes type depth""".split()
)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMBER = r"[-+]?\d[\d.eE+-]*+"


def items_of(path: Any, given: Mapping[str, str], encoding: str | None) -> Items:
    """Either every item has an answer, or none has."""
    table = read_table(path, _COLUMNS, given, encoding)
    if len(table.rows) > MAX_EXAMPLES:
        raise table.fault(MAX_EXAMPLES, f"more items than the limit of {MAX_EXAMPLES:,}")
    absent = {name.strip().lower() for name, heading in given.items() if not heading}
    _name_by_layout(table, absent)
    if "question" not in table and "messages" not in table:
        table.require("document")
    _require_nothing_lost(table, absent)
    items, columns = [], {name: table[name].tolist() for name in table.names}
    for row, line in enumerate(table.rows.index):
        cells = {name: x[row] for name, x in columns.items() if not is_blank(x[row])}
        fields = {"id": f"item {row + 1}"} | _fields(cells, table.typed)
        items.append(Item.parse(fields, f"{table.path}, {table.place} {line}"))
        if "document" in table and not (items[-1].document or items[-1].messages):
            raise table.fault(row, "the document is missing")
    answered = [bool(item.answer) for item in items]
    if any(answered) and not all(answered):
        raise table.fault(answered.index(False), "no answer, though other items have one")
    table.note_others()
    return Items(name=table.path.name, items=tuple(items), notes=tuple(table.notes))


def _name_by_layout(table: Table, absent: set[str]) -> None:
    """``input`` is LongBench's question beside a context, and else the whole prompt."""
    for heading in [heading for heading in table.rows if heading not in table.names.values()]:
        if re.fullmatch("choice[a-z]", plain(heading)):
            table.names[f"choice {plain(heading)[-1].upper()}"] = heading
        elif plain(heading) == "input":
            has_text = "document" in table or "messages" in table or "document" in absent
            if (name := "question" if has_text else "document") not in {*table.names, *absent}:
                table.names[name] = heading


def _require_nothing_lost(table: Table, absent: set[str]) -> None:
    for name in _COLUMNS.keys() - table.names.keys() - absent:
        others = {heading.lower(): heading for heading in table.others}
        if close := get_close_matches(name, others, 1, 0.8):
            raise InterpError(
                f"{table.path}: is the column {close[0]!r} meant to be {name!r}? Say so with "
                f"--column {name}={others[close[0]]}, or that it is not with --column {name}="
            )
    missing = next((name for name in ("document", "question") if name not in table), None)
    if missing is None or missing in absent or "messages" in table:
        return
    for heading in table.others:
        if _may_be(missing, heading, table):
            raise InterpError(
                f"{table.path} has no {missing}, and its column {heading!r} is not read: give "
                f"--column {missing}={heading}, or --column {missing}= if there is none"
            )


def _may_be(name: str, heading: str, table: Table) -> bool:
    """Whether a column that is not read looks like the document or the question."""
    words = set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
    cells = [cell if isinstance(cell, str) else str(cell) for cell in table.rows[heading].dropna()]
    if words & _ABOUT or not any(re.search(r"[^\W\d_]", cell) for cell in cells[:100]):
        return False
    if name == "document":
        questions = table["question"].dropna().map(lambda cell: len(str(cell)))
        return bool(median(map(len, cells)) > (questions.median() if len(questions) else 0))
    documents = map(str, table["document"][table.rows[heading].notna()])
    names_a_key = all(cell in text for cell, text in zip(cells, documents, strict=True))
    is_sentence = [cell.rstrip().endswith(("?", "？")) or len(cell.split()) > 3 for cell in cells]
    return bool(words & _ASKING or names_a_key or 2 * sum(is_sentence) > len(cells))


def _fields(cells: dict[str, Any], typed: bool) -> dict[str, Any]:
    """Choices follow the question, and the start of the answer follows those."""
    if isinstance(cells.get("document"), list) and "messages" not in cells:
        cells["messages"] = cells.pop("document")
    if "answer" in cells:
        cells["answer"] = _listed(cells["answer"], typed)
    choices = dict(zip(ascii_uppercase, _listed(cells.pop("choices", []), typed), strict=False))
    choices |= {name[-1]: cells.pop(name) for name in sorted(cells) if name.startswith("choice ")}
    last = "document" if "document" in cells and "question" not in cells else "question"
    ending = "".join(f"\n{letter}) {choice}" for letter, choice in choices.items())
    text, prefix = f"{cells.get(last, '')}{ending}", str(cells.pop("answer_prefix", ""))
    if prefix and text and not (text[-1].isspace() or prefix[0].isspace()):
        text += "\n" if choices else " "
    return cells | {last: text + prefix} if ending or prefix else cells


def _listed(cell: Any, typed: bool) -> list[Any]:
    """A list stays one, also as JSON, Python or numpy write it into a cell of text."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    item = _QUOTED if typed else f"{_QUOTED}|{_NUMBER}"
    if not re.fullmatch(rf"\s*\[\s*(?:(?:{item})\s*+,?\s*+)*+\]\s*", cell, re.DOTALL):
        return [cell]
    return [_unquoted(found) for found in re.findall(item, cell, re.DOTALL)]


def _unquoted(text: str) -> str:
    for read in (json.loads, ast.literal_eval) if text[0] in "'\"" else ():
        try:
            return str(read(text))
        except (ValueError, SyntaxError):
            continue
    return text.strip("'\"")
