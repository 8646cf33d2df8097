"""A user's own prompts, from a file."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from interp.common.files import PathLike, replacing
from interp.common.limits import MAX_ITEM_CHARACTERS, MAX_LENGTH
from interp.common.schema import Schema
from interp.readers.cells import structured
from interp.readers.questions import asked_for, is_cue, question_start

Message = Mapping[str, str]
Shift = Literal["fact", "all", "question"]
Family = Literal["A", "B", "C", "D", "plain"]

_ROLES = ("system", "developer", "user", "assistant", "tool")
_SPEAKERS = {"human": "user", "gpt": "assistant"}


class Place(NamedTuple):
    """A character of a message."""

    message: int
    offset: int


class Span(NamedTuple):
    """The characters of one turn, in a text that holds a chat template."""

    role: str
    start: int
    stop: int


class Item(Schema):
    """One prompt. ``docs/deployment.md`` explains the columns.

    Attributes:
        anywhere: Whether a reply may give the answer anywhere, even outside a chat.
        spans: Its turns, if its text already holds the model's chat template.
    """

    id: str
    document: str = ""
    question: str = ""
    messages: tuple[dict[str, str], ...] = ()
    answer: tuple[str, ...] = ()
    answer_start: int | None = Field(default=None, ge=0)
    anywhere: bool = False
    choices: tuple[str, ...] = ()
    fact: str = ""
    rival: str = ""
    corrupt: str = ""
    corrupt_question: str = ""
    filler: Family | None = None
    filler_tokens: int = Field(default=24, ge=1, le=MAX_LENGTH)
    spans: tuple[Span, ...] = ()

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
        return read_messages(value)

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
        if self.answer_start is not None and not self._answer_stands_at(self.answer_start):
            raise ValueError(
                f"the answer does not start at character {self.answer_start} of the document, "
                "counted from 0: correct answer_start, or leave it out"
            )
        if self.fact and not self._fact_mentions(self.question_at):
            raise ValueError(f"the fact {self.fact[:40]!r} does not stand before the question")
        return self

    def _answer_stands_at(self, start: int) -> bool:
        patterns = (r"\s*" + r"\s+".join(map(re.escape, x.split())) for x in self.answer_texts)
        return any(re.compile(x, re.I).match(self.document, start) for x in patterns)

    @property
    def is_chat(self) -> bool:
        return bool(self.messages or self.spans)

    @property
    def turns(self) -> list[Message]:
        """The prompt as messages. Plain text is one."""
        written = self._written
        text = written[0]["content"]
        return [{"role": x.role, "content": text[x.start : x.stop]} for x in self.spans] or written

    def in_template(self, turns: Sequence[Message]) -> str:
        """Its own text, with these in the places of its ``spans``."""
        text = self._written[0]["content"]
        for span, turn in reversed([*zip(self.spans, turns, strict=True)]):
            text = text[: span.start] + turn["content"] + text[span.stop :]
        return text

    @property
    def _written(self) -> list[Message]:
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
        texts: dict[str, Any] = {
            "document": self.corrupt or self.document,
            "question": self.corrupt_question or self.question,
        }
        return self.model_copy(update=texts | {"spans": (), "answer_start": None})

    @property
    def question_at(self) -> Place:
        """Where the question starts: as given, or where the last user turn asks."""
        turns = self.turns
        last = max((i for i, turn in enumerate(turns) if turn["role"] == "user"), default=0)
        text = turns[last]["content"]
        if self.question and not is_cue(self.question):
            start = len(self._written[-1]["content"]) - len(self.question)
            if not self.spans:
                return Place(last, start)
            if (place := self._place(start)).message == last and place.offset < len(text):
                return place
        if self.choices and (listing := text.rfind("\nA) ")) > 0:  # They belong to the question.
            text = text[:listing]
        mentions, fact = self._fact_mentions(Place(last, len(text))), None
        if mentions:
            fact = mentions[0][0].offset if mentions[0][0].message == last else -1
        return Place(last, question_start(text, fact))

    @property
    def fact_at(self) -> Place | None:
        """Where ``fact`` starts, or else the answer, before the question. ``None`` if it stands
        nowhere, or in several places."""
        turns, question = self.turns, self.question_at
        mentions = self._fact_mentions(question)
        if len(messages := {place.message for place, _ in mentions}) != 1:
            return None
        spans = [range(place.offset, place.offset + len(text)) for place, text in mentions]
        asked = turns[question.message]["content"][question.offset :]
        chosen = asked_for(turns[messages.pop()]["content"], spans, asked)
        return None if chosen is None else mentions[chosen][0]

    @property
    def rival_mentions(self) -> list[str]:
        """The mentions of its fact, if it is open which of them the question is about."""
        return [] if self.fact_at else [x for _, x in self._fact_mentions(self.question_at)]

    @property
    def value(self) -> tuple[Place, str] | None:
        """Where an answer first stands from the fact on, and its text. Failing that, the fact."""
        before, fact = self.question_at, self.fact_at
        if fact is None:
            return None
        places = (self._mentions(x, fact, before) for x in [*self.answer_texts, self.fact] if x)
        return next((found[0] for found in places if found), None)

    @property
    def is_lettered(self) -> bool:
        """Whether the answer is the letter of a choice, which need not be listed."""
        letters = [len(answer) == 1 and answer in ascii_uppercase for answer in self.answer]
        return any(letters) if self.choices else bool(letters) and all(letters)

    @property
    def answer_texts(self) -> Sequence[str]:
        """The answers as the document would give them: for a letter, its choice's text."""
        if self.is_lettered and not self.choices:
            return []
        texts = dict(zip(ascii_uppercase, self.choices, strict=False))
        return [texts.get(answer, answer) for answer in self.answer]

    def _place(self, offset: int) -> Place:
        """Of a character of the text as it is written."""
        turn = max((i for i, span in enumerate(self.spans) if span.start <= offset), default=0)
        return Place(turn, max(0, offset - self.spans[turn].start) if self.spans else offset)

    def _fact_mentions(self, before: Place) -> list[tuple[Place, str]]:
        """Only one, if the file says where its answer stands."""
        wanted = [self.fact] if self.fact else self.answer_texts
        found = next(filter(None, (self._mentions(x, Place(0, 0), before) for x in wanted)), [])
        if self.answer_start is None:
            # A name is not the common word that has its letters.
            return [x for x in found if x[1] in wanted and not x[1].islower()] or found
        rest = self.document[self.answer_start :]
        at = self._place(len(self.document) - len(rest.lstrip()))
        if not self.fact:
            return [(at, wanted[0])] if at < before else []
        return sorted(found, key=lambda x: (x[0][0] != at[0], abs(x[0].offset - at.offset)))[:1]

    def _mentions(self, wanted: str, start: Place, stop: Place) -> list[tuple[Place, str]]:
        return [
            (Place(number, at), text)
            for number, turn in list(enumerate(self.turns))[start.message : stop.message + 1]
            for at, text in _found(wanted, turn["content"])
            if start <= (number, at) and (number, at + len(text)) <= stop
        ]


@lru_cache(maxsize=16)  # An item's places are all worked out from one search of a long text.
def _found(wanted: str, text: str) -> list[tuple[int, str]]:
    """A single capital is matched by its case, so that the A of a choice is no article."""
    case = re.NOFLAG if len(wanted) == 1 and wanted.isupper() else re.I
    return [(x.start(), x[0]) for x in re.finditer(mention_of(wanted), text, case) if x[0]]


def whole_words(text: str) -> str:
    """A pattern for the text, though not inside a longer word or number."""
    before = r"(?<![a-zA-Z0-9])" if re.match(r"[a-zA-Z0-9]", text) else ""
    after = r"(?![a-zA-Z0-9])" if re.search(r"[a-zA-Z0-9]$", text) else ""
    return before + r"\s+".join(map(re.escape, text.split())) + after


def mention_of(text: str) -> str:
    """As ``whole_words``, but a number is no part of 3.12 or 12,500, and may have its commas."""
    text = text.strip()
    pattern = whole_words(text)
    if re.fullmatch(r"[1-9]\d{3,}|[1-9]\d{0,2}(,\d{3})+", text):
        groups = re.split(r"(?<=\d)(?=(?:\d{3})+$)", text.replace(",", ""))
        pattern = whole_words("@".join(groups)).replace("@", ",?")
    before = r"(?<!\d\.)(?!(?<=\d,)\d{3}(?!\d))" * text[:1].isdigit()
    return before + pattern + r"(?!\.\d|,\d{3}(?!\d))" * text[-1:].isdigit()


def read_messages(given: Any) -> list[dict[str, str]]:
    """From OpenAI's form or ShareGPT's, also if it is written out as text."""
    try:
        turns = [{key.strip().lower(): x for key, x in turn.items()} for turn in structured(given)]
        roles = (turn["role" if "role" in turn else "from"].strip().lower() for turn in turns)
        contents = (turn["content" if "content" in turn else "value"] for turn in turns)
        pairs = zip(roles, contents, strict=True)
        return [{"role": _SPEAKERS.get(role, role), "content": _text(x)} for role, x in pairs]
    except (TypeError, KeyError, AttributeError):
        raise ValueError('expected a JSON list of {"role": ..., "content": text}') from None


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


class Items(Schema):
    """Some items, what to call them, and what was guessed or left out in reading them."""

    name: str
    items: tuple[Item, ...]
    notes: tuple[str, ...] = ()


def one_document(path: PathLike, encoding: str | None, **fields: Any) -> Items:
    """A text file as the document of a single item."""
    from interp.readers.text import read_text

    name, (text, notes) = Path(path).name, read_text(path, encoding)
    item = Item.parse({"id": name, "document": text, **fields}, path)
    return Items(name=name, items=(item,), notes=tuple(notes))


def write_items(items: Items, folder: Path) -> None:
    """As ``task.jsonl``, for the ``--task`` of other commands. One that is there may be edited."""
    if (folder / "task.jsonl").exists():
        return
    lines = (json.dumps(item.model_dump(exclude_defaults=True)) + "\n" for item in items.items)
    with replacing(folder / "task.jsonl") as scratch:
        scratch.write_text("".join(lines), encoding="utf-8")
