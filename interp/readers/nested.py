"""Several questions on one document, as a row for each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from interp.readers.cells import listed, records, structured
from interp.readers.rows import is_conversation
from interp.readers.tables import Table, is_blank, plain

_ASKING = ("question", "query", "q", "input", "instruction", "prompt")
_EACH_QUESTIONS = ("answer", "answer_start", "answer_prefix", "evidence", "fact", "rival", "id")


def unnest(table: Table, given: Mapping[str, str]) -> dict[str, str]:
    """Spread out a column of records that ask, as SCBench, SQuAD and LooGLE have.

    Their keys become columns. It gives what is left of the headings that the user named.
    """
    given = dict(given)
    while heading := _holder(table, given):
        rows, lines = [], []
        for line, outer in zip(table.rows.index, table.rows.to_dict("records"), strict=True):
            if not (inner := records(structured(outer.pop(heading)))):
                raise table.fault(
                    list(table.rows.index).index(line), f"{heading!r} holds no questions"
                )
            rows += [outer | _spelt(record, given) for record in inner]
            lines += [line] * len(inner)
        table.rows = pd.DataFrame(rows, lines, dtype=object)
        given = {ours: theirs for ours, theirs in given.items() if plain(theirs) != plain(heading)}
    return given


def each_question(cells: dict[str, Any], typed: bool) -> list[dict[str, Any]]:
    """A row's cells, once for each question if it has a list of them beside one of answers."""
    questions = cells.get("question", "")
    if (typed and isinstance(questions, str)) or (questions := listed(questions, True)) == [""]:
        return [cells]
    if len(questions) < 2:
        return [cells | {"question": [*questions, ""][0]}]
    columns = {"question": questions}
    has_own_choices = any(isinstance(x, list) for x in listed(cells.get("choices"), typed))
    for name in cells.keys() & {*_EACH_QUESTIONS, *["choices"] * has_own_choices}:
        each = records(structured(cells[name])) or listed(cells[name], typed)
        if len(each) == len(questions):
            columns[name] = each
        elif name == "answer" or len(each) > 1:
            raise ValueError(
                f"there are {len(questions)} questions and {len(each)} under {name}: give one for "
                "each question"
            )
    return [
        cells | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def _holder(table: Table, given: Mapping[str, str]) -> str | None:
    """The user may name it, or its key. Else, beside a row's own question or answer, such records
    are examples, or the document."""
    named = {plain(given.get(name, "")) for name in ("question", "messages")} - {""}
    for heading in table.rows:
        first = next((cell for cell in table.rows[heading] if not is_blank(cell)), None)
        if not (found := records(structured(first))) or is_conversation(found):
            continue
        others = {plain(other) for other in table.rows if other != heading}
        if others & named:
            continue
        is_alone = not (others & {"question", "query"} or _answers(others))
        if named & {plain(heading), *map(plain, map(str, found[0]))} or (is_alone and _asks(first)):
            return str(heading)
    return None


def _answers(keys: set[str]) -> bool:
    return bool(keys & {"a", "answer", "answers", "output", "outputs", "target", "targets"})


def _asks(cell: Any) -> bool:
    """Whether it holds records with a question and an answer, however deep."""
    if not (found := records(structured(cell))):
        return False
    keys = {*map(plain, map(str, found[0]))}
    return bool(_answers(keys) and keys & {*_ASKING}) or any(map(_asks, found[0].values()))


def _spelt(record: Mapping[Any, Any], given: Mapping[str, str]) -> dict[str, Any]:
    """Under our names, but for the keys that the user has named."""
    keys = {plain(str(x)): x for x in record if plain(str(x)) not in map(plain, given.values())}
    names = {keys[key]: "question" for key in [key for key in _ASKING if key in keys][:1]}
    names |= {keys[key]: "answer" for key in ("a", "output") if key in keys and "b" not in keys}
    cells = {key: list(x) if isinstance(x, np.ndarray) else x for key, x in record.items()}
    return {names.get(key, str(key)): cell for key, cell in cells.items()}
