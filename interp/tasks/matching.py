"""Whether a reply gives an answer. Case, white space and a number's spelling do not matter."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from string import ascii_uppercase
from typing import Literal

from interp.readers.items import Item, whole_words
from interp.tasks.numbers import readings
from interp.tasks.queries import Reply
from interp.tasks.tokenizer import Tokenizer

Match = Literal["prefix", "exact", "substring", "regex"]
_LEAD = r"""[*_`"'“‘(]*"""
# How a reply gives a letter, the surest first. Before a word, A and I may be words themselves.
_NO_WORD = r"(?![AI][ '’]+(?!is |because |or |and )[\w\"])"
_LETTER_FORMS = (
    r"^\W*([A-Za-z])\W*$",
    rf"(?i:answer|option|choice)(?: is)?\W{{1,6}}{_NO_WORD}([A-Z])\b(?!\W+(?:or|and)\W+[A-Z]\b)",
    r"^\W*([A-Z])[*_]*(?:[).:]|\s*\n)",
    rf"(?<![\w.'’-]){_NO_WORD}([A-Z])(?![\w'’-]|\.\w)",
)


def verdict(reply: Reply, answers: Sequence[str], match: Match) -> float:
    """1 if the reply gives one of the answers, 0 if not, and NaN if that cannot be known."""
    if reply.ending not in ("stop", "length"):
        return float("nan")
    # A bare continuation runs on for ever, so its first line is its whole answer.
    text = reply.text.strip()
    first_line = match == "exact" and not reply.chat and "\n" in reply.text.lstrip()
    text = text.partition("\n")[0] if first_line else text
    if any(_gives(text, answer, match) for answer in answers):
        # A reply that was cut off after "12," may have gone on to "12,500".
        is_open = match == "substring" and reply.ending == "length"
        sure = re.sub(r"\d[\d.,]*\Z", "", reply.text) if is_open else text
        return 1.0 if any(_gives(sure, answer, match) for answer in answers) else float("nan")
    if reply.ending == "stop" or first_line:
        return 0.0
    may_follow = reply.chat and match in ("substring", "regex")
    begun = match != "regex" and any(_begun(text, a, match) for a in answers)
    return float("nan") if may_follow or begun or not text else 0.0


def is_settled(answers: Sequence[str], reply: Reply) -> bool:
    """Whether the start of a bare continuation has the verdict of any longer one, by prefix."""
    # A quotation mark may lead the answer, and a bracket may open reasoning.
    if not re.match(r"\s*[\w.]", reply.text) or "\ufffd" in reply.text:
        return False
    longer = (replace(reply, text=reply.text + more) for more in ("", "s", "500"))
    return {verdict(each, answers, "prefix") for each in longer} in ({0}, {1})


def starts_with(reply: Reply, answer: str) -> float:
    """The paper's rule for its 128K suite, in which case matters and the word may go on."""
    if reply.ending not in ("stop", "length") or (reply.chat and not reply.text.strip()):
        return float("nan")
    return float(reply.text.lstrip().startswith(answer.strip()))


def choice_verdict(reply: Reply, item: Item) -> float:
    """For a lettered answer. A reply names a choice by its letter, or else by its text.

    It is unjudged if it names several, or if its only letter may be the word A or I.
    """
    if reply.ending not in ("stop", "length"):
        return float("nan")
    text = reply.text.strip() if reply.chat else reply.text.strip().partition("\n")[0]
    letters = ascii_uppercase[: len(item.choices) or None]
    texts = {a: x for a, x in zip(letters, map(tidy, item.choices), strict=False) if x}
    said = {a: x for a, x in texts.items() if _gives(text, x, "substring")}
    # A choice's text may be part of another's.
    by_text = [a for a, x in said.items() if not any(x != y and x in y for y in said.values())]
    for form in _LETTER_FORMS:
        if named := {x.upper() for x in re.findall(form, text)} & {*letters}:
            break
    named = named or {*by_text}
    if named:
        right = [letter in item.answer for letter in named]
        return float(right[0]) if len({*right}) == 1 else float("nan")
    may_be_word = {*re.findall(r"\b[AI]\b", text)} & {*item.answer}
    may_follow = reply.ending == "length" and (reply.chat or not text)
    return float("nan") if may_be_word or may_follow else 0.0


def first_wrong(reply: Reply, answer: Sequence[int], tokenizer: Tokenizer) -> int:
    """How many of the answer's tokens a reply gives: at its start, or in a chat at any word's."""
    lead, text = (r"(?<!\w)" if reply.chat else "^" + _LEAD), tidy(reply.text)
    for count in range(len(answer)):
        if not re.search(lead + re.escape(tidy(tokenizer.decode(answer[: count + 1]))), text):
            return count
    return len(answer)


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _gives(text: str, answer: str, match: Match) -> bool:
    if match == "regex":
        return bool(re.search(answer, text, re.IGNORECASE))
    pairs = product(map(tidy, readings(text)), map(tidy, readings(answer)))
    if match == "exact":
        return any(said == wanted for said, wanted in pairs)
    lead = "^" + _LEAD if match == "prefix" else ""
    return any(re.search(lead + whole_words(wanted), said) for said, wanted in pairs)


def _begun(text: str, answer: str, match: Match) -> bool:
    """Whether the reply stops in the middle of the answer."""
    text, answer = (re.sub(r"(?<=\d),(?=\d|\Z)", "", tidy(x)) for x in (text, answer))
    starts = [0, *(space.end() for space in re.finditer(" ", text) if match == "substring")]
    return any(answer.startswith(text[at:]) for at in starts)
