"""The one step from a table's row to the fields of an item."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from string import ascii_uppercase
from typing import Any

from interp.readers.cells import listed, records, structured, text_of
from interp.readers.choices import Choices, read_choices, spellings
from interp.readers.items import mention_of, read_messages
from interp.readers.parts import joined_parts

CHOICE = "choice "
_NEEDLEBENCH = re.compile(r"([^*]+)\*([^*]+)")


class Row:
    """Its cells that are not blank, under our names. What is not understood raises ValueError."""

    def __init__(self, cells: Mapping[str, Any], typed: bool) -> None:
        self.cells = cells = dict(cells)
        self.choices: Choices | None = None
        single = {
            x.removeprefix(CHOICE): cells.pop(x) for x in sorted(cells) if x.startswith(CHOICE)
        }
        if given := structured(cells.pop("choices", None)):
            given = given if isinstance(given, dict) else listed(given, False)
        if given or single:
            self.choices = read_choices(given or single)
        if "messages" not in cells and is_conversation(structured(cells.get("document"))):
            cells["messages"] = cells.pop("document")
        # Passages of the document that are said to hold the answer.
        self.evidence = [x for x in listed(cells.pop("evidence", []), typed) if isinstance(x, str)]
        for name in cells.keys() & {"document", "corrupt"}:
            cells[name], marked = joined_parts(cells[name], typed)
            self.evidence += marked * (name == "document")
        answer = structured(given := cells.pop("answer", []))
        spans = records(answer) or ([answer] if isinstance(answer, dict) else [])
        if spans and "text" in spans[0]:  # SQuAD's
            given = [x for span in spans for x in listed(span.get("text"), typed)]
            cells.setdefault("answer_start", spans[0].get("answer_start"))
        self.answers = [text_of(x, "an answer") for x in listed(given, typed) if x is not None]
        start = [*listed(cells.pop("answer_start", None), False), None][0]
        if start is not None and str(start) != "-1":
            cells["answer_start"] = start
        self.anywhere = self._read_needle()

    def _read_needle(self) -> bool:
        """NeedleBench's answer is its needle, a star, and the keyword that a right reply holds."""
        if len(self.answers) != 1 or not (found := _NEEDLEBENCH.fullmatch(self.answers[0])):
            return False
        text = str(self.cells.get("document") or self.cells.get("messages"))
        needle, keyword = (part.strip() for part in found.groups())
        is_line = found[1].endswith("\n") or (len(needle.split()) > 3 and needle in text)
        is_word = needle == keyword and len(re.findall(r"[^\W\d]", keyword)) > 1
        if found[0].strip() in text or not keyword or not (is_line or is_word):
            return False
        self.answers = [*dict.fromkeys([keyword, needle])]
        self.evidence.append(needle)
        return True

    def fields(self, reading: str) -> dict[str, Any]:
        """Choices follow the question, and the start of the answer follows those.

        ``reading`` says how the file's answers name a choice.
        """
        fields, choices = dict(self.cells), self.choices
        for name in fields.keys() - {"messages"}:
            fields[name] = text_of(fields[name], f"the {name.replace('_', ' ')}")
        fields["answer"], shown = self.answers, ""
        if choices is not None:
            named = [x for answer in self.answers for x in spellings(choices, answer, reading)]
            fields["answer"] = named or [ascii_uppercase[i] for i in choices.right]
            fields["choices"], shown = choices.texts, choices.shown
        fields["anywhere"] = self.anywhere
        if "document" in fields and "answer_start" not in fields:
            texts = dict(zip(ascii_uppercase, choices.texts if choices else (), strict=False))
            answers = [texts.get(answer, answer) for answer in fields["answer"]]
            fields["answer_start"] = _within(fields["document"], self.evidence, answers)
        prefix = fields.pop("answer_prefix", "")
        if "messages" in fields:
            return fields | _conversation(fields, shown, prefix)
        last = "document" if "document" in fields and "question" not in fields else "question"
        twin = "corrupt" if last == "document" else "corrupt_question"
        for name in [last, *[twin] * (twin in fields)] if shown or prefix else ():
            text = fields.get(name, "") + shown
            if prefix and text and not (text[-1].isspace() or prefix[0].isspace()):
                text += "\n" if shown else " "
            fields[name] = text + prefix
        return fields


def _within(document: str, passages: Sequence[str], answers: Sequence[str]) -> int | None:
    """Where an answer first stands in one of these passages, if the document has that once."""
    for answer, passage in product(filter(str.strip, answers), passages):
        found = re.search(mention_of(answer), passage, re.I)
        if found and document.count(passage) == 1:
            return document.index(passage) + found.start()
    return None


def is_conversation(cell: Any) -> bool:
    """JSON that is a document, such as a list of records, has no speakers."""
    if not isinstance(cell, list) or not cell or not all(isinstance(x, dict) for x in cell):
        return False
    keys = {str(key).strip().lower() for key in cell[0]}
    return keys >= {"role", "content"} or keys >= {"from", "value"}


def _conversation(fields: dict[str, Any], shown: str, prefix: str) -> dict[str, Any]:
    """The choices join the last user turn, and the prefix starts the reply."""
    try:
        turns = read_messages(fields["messages"])
    except ValueError as error:
        raise ValueError(f"messages: {error}") from None
    if "question" in fields and not prefix:
        twin = fields.get("corrupt_question", "")
        return {"question": fields["question"] + shown, "corrupt_question": twin and twin + shown}
    if "corrupt_question" in fields and prefix:
        raise ValueError("a conversation takes corrupt_question or answer_prefix, not both")
    if "question" in fields:
        turns.append({"role": "user", "content": fields["question"]})
    if shown:
        if not (asking := [turn for turn in turns if turn["role"] == "user"]):
            raise ValueError("the messages have no user's turn for the choices to follow")
        asking[-1]["content"] += shown
    if prefix and turns and turns[-1]["role"] == "assistant":
        turns[-1]["content"] += prefix
    elif prefix:
        turns.append({"role": "assistant", "content": prefix})
    return {"messages": turns, "question": ""}
