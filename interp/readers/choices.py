"""Multiple choices in the forms that benchmarks use, and which of them an answer names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from interp.readers.cells import listed, structured, text_of

_TEXT_KEYS = ("text", "choices", "options", "content", "value")
_FORMS = 'a list such as ["red", "blue"], or a mapping from labels to texts'
_LETTERED = re.compile(r"\(?([A-Z])[).:]\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class Choices:
    """Their texts, their ``labels`` in the file, and those that the file marks as ``right``."""

    texts: tuple[str, ...]
    labels: tuple[str, ...]
    right: tuple[int, ...] = ()

    @property
    def shown(self) -> str:
        return "".join(f"\n{a}) {x}" for a, x in zip(ascii_uppercase, self.texts, strict=False))


def read_choices(cell: Any) -> Choices:
    given, labels = structured(cell), None
    right: tuple[int, ...] = ()
    if isinstance(given, dict):
        fields = {str(key).lower(): x for key, x in given.items()}
        key = next((key for key in _TEXT_KEYS if key in fields), None)
        if key is None:
            labels, given = list(given), list(given.values())
        else:
            given, labels = fields[key], fields.get("label")
            marks = listed(fields.get("labels", []), False)  # TruthfulQA's
            right = tuple(i for i, mark in enumerate(marks) if str(mark) == "1")
    texts = listed(given, typed=False)
    if texts and all(isinstance(x, dict) and "text" in x for x in texts):
        labels = [x["label"] for x in texts] if all("label" in x for x in texts) else None
        texts = [x["text"] for x in texts]
    if not 2 <= len(texts) <= len(ascii_uppercase):
        raise ValueError(f"there are {len(texts)} choice(s): give 2 to 26, as {_FORMS}")
    texts, letters = [text_of(x, "a choice") for x in texts], ascii_uppercase[: len(texts)]
    lettered = [found for text in texts if (found := _LETTERED.fullmatch(text))]
    if "".join(found[1] for found in lettered) == letters:
        texts = [found[2] for found in lettered]
    names = letters if labels is None else listed(labels, False)
    if len(names) != len(texts):
        raise ValueError(f"there are {len(names)} labels for {len(texts)} choices")
    return Choices(tuple(texts), tuple(text_of(x, "a label") for x in names), right)


def _by_label(choices: Choices, answer: str) -> int | None:
    label = answer.strip().strip("().").upper()
    return next((i for i, x in enumerate(choices.labels) if x.upper() == label), None)


def _by_text(choices: Choices, answer: str) -> int | None:
    if (found := _LETTERED.fullmatch(answer.strip())) and found[2] in choices.texts:
        answer = found[2]
    wanted = answer.strip().casefold()
    return next((i for i, x in enumerate(choices.texts) if x.strip().casefold() == wanted), None)


def _by_number(first: int) -> Callable[[Choices, str], int | None]:
    def find(choices: Choices, answer: str) -> int | None:
        numbers = [str(first + i) for i in range(len(choices.texts))]
        return numbers.index(answer.strip()) if answer.strip() in numbers else None

    return find


_READINGS = {
    "label": _by_label,
    "text": _by_text,
    "index from 0": _by_number(0),
    "index from 1": _by_number(1),
}


def reading_of(answers: Sequence[tuple[Choices, str]]) -> str:
    """The first way of naming a choice that fits every answer of a file; else ``""``.

    Raises if the answers may be the choices' texts or their indices, and those differ.
    """
    named = {name: [find(*pair) for pair in answers] for name, find in _READINGS.items()}
    fits = [name for name, found in named.items() if None not in found]
    if fits[:1] == ["text"] and any(named[name] != named["text"] for name in fits[1:2]):
        raise ValueError("the answers may be the choices' texts or their indices: give letters")
    return fits[0] if fits else ""


def spellings(choices: Choices, answer: str, reading: str) -> list[str]:
    """The chosen one's letter, after its text if the answer gives that."""
    for name in [reading] if reading else ["label", "text"]:
        if (index := _READINGS[name](choices, answer)) is not None:
            return [*[choices.texts[index]] * (name == "text"), ascii_uppercase[index]]
    raise ValueError(f"{answer[:40]!r} names none of the choices: give its letter or its text")
