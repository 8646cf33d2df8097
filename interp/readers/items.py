"""A user's own prompts, from a file."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from interp.common.files import PathLike, replacing
from interp.common.limits import MAX_ITEM_CHARACTERS, MAX_LENGTH
from interp.common.schema import Schema

Message = Mapping[str, str]
Shift = Literal["fact", "all", "question"]
Family = Literal["A", "B", "C", "D", "plain"]

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Place(NamedTuple):
    """A character of a message."""

    message: int
    offset: int


class Item(Schema):
    """One prompt. ``docs/audit.md`` explains the fields."""

    id: str
    document: str = ""
    question: str = ""
    messages: tuple[dict[str, str], ...] = ()
    answer: tuple[str, ...] = ()
    fact: str = ""
    rival: str = ""
    corrupt: str = ""
    corrupt_question: str = ""
    filler: Family | None = None
    filler_tokens: int = Field(default=24, ge=1, le=MAX_LENGTH)

    @field_validator(
        "id", "document", "question", "fact", "rival", "corrupt", "corrupt_question", mode="before"
    )
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return json.dumps(value) if isinstance(value, int | float) else value

    @field_validator("answer", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        listed = value if isinstance(value, list | tuple) else [value]
        return [
            cls._as_text(answer) for answer in listed if answer is not None and str(answer).strip()
        ]

    @field_validator("filler", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        name = str(value).strip()
        return value and (name.upper() if len(name) == 1 else name.lower())

    @field_validator("messages", mode="before")
    @classmethod
    def _role_and_text(cls, value: Any) -> Any:
        try:
            listed = json.loads(value) if isinstance(value, str) else value
            turns = [{key.strip().lower(): x for key, x in turn.items()} for turn in listed]
            return [
                {"role": t["role"].strip().lower(), "content": _text(t["content"])} for t in turns
            ]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise ValueError('expected a JSON list of {"role": ..., "content": text}') from None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.messages and self.document:
            raise ValueError("give messages or a document, not both")
        if self.messages and self.corrupt:
            raise ValueError("corrupt takes the place of a document, not of messages")
        if strange := {turn["role"] for turn in self.messages} - set(_ROLES):
            raise ValueError(f"the role {min(strange)[:40]!r} is none of {', '.join(_ROLES)}")
        texts = [turn["content"] for turn in self.turns]
        if not "".join(texts).strip():
            raise ValueError("there is no document, question or messages")
        if sum(map(len, texts)) > MAX_ITEM_CHARACTERS:
            raise ValueError(f"the prompt is over the limit of {MAX_ITEM_CHARACTERS:,} characters")
        if re.search("[\ud800-\udfff]", "".join([*texts, *self.answer, self.id, self.rival])):
            raise ValueError("the text has half of a UTF-16 surrogate pair")
        if self.fact and self.fact_at is None:
            raise ValueError(f"the fact {self.fact[:40]!r} does not stand before the question")
        return self

    @property
    def turns(self) -> list[Message]:
        """The prompt as messages. Plain text is one."""
        if self.messages:
            asking = [{"role": "user", "content": self.question}] if self.question else []
            return [*self.messages, *asking]
        parts = [self.document.rstrip(), self.question] if self.question else [self.document]
        return [{"role": "user", "content": "\n\n".join(filter(None, parts))}]

    @property
    def corrupted(self) -> Self | None:
        """The item to patch from, if it names one."""
        if not (self.corrupt or self.corrupt_question):
            return None
        texts = {
            "document": self.corrupt or self.document,
            "question": self.corrupt_question or self.question,
        }
        return self.model_copy(update=texts)

    @property
    def question_at(self) -> Place:
        """Where the question starts: as given, or at the last user turn's last line or sentence."""
        turns = self.turns
        last = max((i for i, turn in enumerate(turns) if turn["role"] == "user"), default=0)
        text = turns[last]["content"]
        if self.question:
            return Place(last, len(text) - len(self.question))
        # A prompt of one sentence is split at its last word only to get past a fact.
        for start in (r"\n(?=[^\n]*\S)", r"[.!?](?=\s+\S)", r"\S(?=\s+\S)"):
            if ends := [found.end() for found in re.finditer(start, text)]:
                inside = self._sought(Place(last, ends[-1]))
                if start[1] != "S" or (inside is not None and inside.message == last):
                    return Place(last, ends[-1])
        return Place(last, 0)

    @property
    def fact_at(self) -> Place | None:
        """Where ``fact`` starts, or else where the answer first stands, before the question."""
        return self._sought(self.question_at)

    @property
    def value(self) -> tuple[Place, str] | None:
        """Where an answer first stands from the fact on, and its text. Failing that, the fact."""
        before, fact = self.question_at, self.fact_at
        if fact is None:
            return None
        return self._found(self.answer, fact, before) or self._found([self.fact], fact, before)

    def _sought(self, before: Place) -> Place | None:
        found = self._found([self.fact] if self.fact else self.answer, Place(0, 0), before)
        return found[0] if found else None

    def _found(self, texts: Sequence[str], start: Place, stop: Place) -> tuple[Place, str] | None:
        for wanted in texts:
            pattern = re.compile(whole_words(wanted.strip()), re.IGNORECASE)
            for number, turn in list(enumerate(self.turns))[start.message : stop.message + 1]:
                text = turn["content"][: stop.offset if number == stop.message else None]
                if found := pattern.search(text, start.offset if number == start.message else 0):
                    return Place(number, found.start()), found[0]
        return None


def whole_words(text: str) -> str:
    """A pattern for the text, though not inside a longer word or number."""
    before = r"(?<![a-zA-Z0-9])" if re.match(r"[a-zA-Z0-9]", text) else ""
    after = r"(?![a-zA-Z0-9])" if re.search(r"[a-zA-Z0-9]$", text) else ""
    return before + r"\s+".join(map(re.escape, text.split())) + after


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Items(Schema):
    """Some items, what to call them, and what was guessed or left out in reading them."""

    name: str
    items: tuple[Item, ...]
    notes: tuple[str, ...] = ()


def read_items(
    path: Any, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Items:
    """From a file, a list of mappings or a DataFrame."""
    from interp.readers.layouts import items_of  # Only now, since it loads pandas.

    return items_of(path, columns or {}, encoding)


def one_document(path: PathLike, encoding: str | None, **fields: Any) -> Items:
    """A text file as the document of a single item."""
    from interp.readers.text import read_text

    name, (text, notes) = Path(path).name, read_text(path, encoding)
    item = Item.parse({"id": name, "document": text, **fields}, path)
    return Items(name=name, items=(item,), notes=tuple(notes))


def write_items(items: Items, folder: Path) -> None:
    """As ``task.jsonl``, for the ``--task`` of other commands."""
    lines = (json.dumps(item.model_dump(exclude_defaults=True)) + "\n" for item in items.items)
    with replacing(folder / "task.jsonl") as scratch:
        scratch.write_text("".join(lines), encoding="utf-8")
