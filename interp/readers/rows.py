"""The one step from a table's row to the fields of an item."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from interp.readers.cells import listed, structured, text_of
from interp.readers.choices import Choices, read_choices, spellings
from interp.readers.items import read_messages

CHOICE = "choice "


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
        answer = cells.pop("answer", [])
        if isinstance(spans := structured(answer), dict) and "text" in spans:  # SQuAD's
            answer = spans["text"]
        self.answers = [text_of(x, "an answer") for x in listed(answer, typed) if x is not None]
        if "messages" not in cells and _is_conversation(structured(cells.get("document"))):
            cells["messages"] = cells.pop("document")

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


def _is_conversation(cell: Any) -> bool:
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
