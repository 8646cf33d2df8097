"""Items from a table, in our layout or in that of a public benchmark."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from statistics import median
from typing import Any

from interp.common.limits import MAX_EXAMPLES
from interp.errors import InterpError
from interp.readers.choices import reading_of
from interp.readers.items import Item, Items
from interp.readers.nested import each_question, unnest
from interp.readers.rows import CHOICE, Row
from interp.readers.tables import Table, column_option, is_blank, plain, read_table

_PARTS = "documents contexts passages paragraphs docs ctxs"
_COLUMNS = {
    "id": ("item", "index"),
    "document": ("context text prompt passage", "clean clean_prompt", _PARTS),
    "question": ("query", "questions"),
    "messages": ("conversation conversations",),
    "answer": (
        "answers expected expected_answer",
        "target targets outputs answer_key",
        "answer_index",
    ),
    "answer_start": ("answer_starts",),
    "evidence": ("evidences", "needle needles"),
    "answer_prefix": (),
    "choices": ("options mc1_targets",),
    "fact": (),
    "rival": ("", "corrupt_answer corrupted_answer"),
    "corrupt": ("corrupted corrupt_document corrupt_prompt corrupted_prompt",),
    "corrupt_question": (),
    "filler": (),
    "filler_tokens": (),
}
# Words in a heading that say what its column is.
_ASKING = set(
    """q question query queries input inputs instruction instructions ask request problem
    prompt""".split()
)
_ABOUT = set(
    """id ids index note notes comment comments source url title tag tags category label dataset
    task split lang language length tokens metadata domain difficulty classes type depth""".split()
)


def read_items(
    path: Any, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Items:
    """From a file, a list of mappings or a DataFrame. Every item has an answer, or none has."""
    given = columns or {}
    table = read_table(path, _COLUMNS, given, encoding, as_shown=True, reshape=unnest)
    absent = {name.strip().lower() for name, heading in given.items() if not heading}
    _name_by_layout(table, absent)
    if "question" not in table and "messages" not in table:
        table.require("document")
    _require_nothing_lost(table, absent)
    by_name = {name: table[name].tolist() for name in table.names}
    # Each with the number of the table's row that it comes from.
    rows: list[tuple[int, Row]] = []
    for row in range(len(table.rows)):
        with _faults(table, row):
            cells = {name: x[row] for name, x in by_name.items() if not is_blank(x[row])}
            rows += [(row, Row(each, table.typed)) for each in each_question(cells, table.typed)]
        if len(rows) > MAX_EXAMPLES:
            raise table.fault(row, f"more items than the limit of {MAX_EXAMPLES:,}")
    with _faults(table, 0):
        reading = reading_of([(x.choices, a) for _, x in rows if x.choices for a in x.answers])
    if reading.startswith("index"):
        table.notes.append(f"Each answer was read as its choice's {reading}")
    items: list[Item] = []
    lines, asked = table.rows.index, Counter[tuple[int, str]]()
    for row, read in rows:
        with _faults(table, row):
            fields = {"id": f"item {len(items) + 1}"} | read.fields(reading)
        # The questions on one document may all have its name.
        asked[key := (lines[row], fields["id"])] += 1
        fields["id"] += f".{asked[key]}" * (asked[key] > 1)
        items.append(Item.parse(fields, f"{table.path}, {table.place} {lines[row]}"))
        if "document" in table and not (items[-1].document or items[-1].messages):
            raise table.fault(row, "the document is missing")
    answered = [bool(item.answer) for item in items]
    if any(answered) and not all(answered):
        raise table.fault(rows[answered.index(False)][0], "no answer, though other items have one")
    table.note_others()
    return Items(name=table.path.name, items=tuple(items), notes=tuple(table.notes))


@contextmanager
def _faults(table: Table, row: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise table.fault(row, str(error)) from None


def _name_by_layout(table: Table, absent: set[str]) -> None:
    """``input`` is LongBench's question beside a context, and else the whole prompt."""
    unread = [heading for heading in table.rows if heading not in table.names.values()]
    bare = "?" if {"a", "b", "c"} <= {*map(plain, unread)} else ""
    for heading in unread:
        if re.fullmatch(f"(choice|option){bare}[a-z]", plain(heading)):
            if len(plain(heading)) > 1 or plain(heading) <= "j":
                table.names[f"{CHOICE}{plain(heading)[-1].upper()}"] = heading
        elif plain(heading) == "input":
            has_text = "document" in table or "messages" in table or "document" in absent
            if (name := "question" if has_text else "document") not in {*table.names, *absent}:
                table.names[name] = heading


def _require_nothing_lost(table: Table, absent: set[str]) -> None:
    if heading := next((x for x in table.names.values() if x in table.unshown), None):
        raise InterpError(
            f"{table.path}: {heading!r} has cells in the format {table.unshown[heading]!r}, which "
            "cannot be read as they are shown: type them as text, or save the sheet as CSV"
        )
    for name in _COLUMNS.keys() - table.names.keys() - absent:
        others = {heading.lower(): heading for heading in table.others}
        if close := get_close_matches(name, others, 1, 0.8):
            raise InterpError(
                f"{table.path}: is the column {close[0]!r} meant to be {name!r}? Say so with "
                f"{column_option(name, others[close[0]])}, or that it is not with "
                f"{column_option(name, '')}"
            )
    missing = next((name for name in ("document", "question") if name not in table), None)
    if missing is None or missing in absent or "messages" in table:
        return
    for heading in table.others:
        if _may_be(missing, heading, table):
            raise InterpError(
                f"{table.path} has no {missing}, and its column {heading!r} is not read: give "
                f"{column_option(missing, heading)}, or {column_option(missing, '')} if there is "
                "none"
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
