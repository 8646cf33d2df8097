"""Whether a reply gives an answer. Case and runs of white space never matter."""

import re
import unicodedata
from collections.abc import Sequence

from interp.options.audit import Match
from interp.readers.items import whole_words
from interp.tasks.queries import Reply
from interp.tasks.tokenizer import Tokenizer

_LEAD = r"""[*_`"'“‘(]*"""


def verdict(reply: Reply, answers: Sequence[str], match: Match) -> float:
    """1 if the reply gives one of the answers, 0 if not, and NaN if that cannot be known."""
    if reply.ending not in ("stop", "length"):
        return float("nan")
    # A bare continuation runs on for ever, so its first line is its whole answer.
    text = reply.text.strip()
    first_line = match == "exact" and not reply.chat and "\n" in reply.text.lstrip()
    text = text.partition("\n")[0] if first_line else text
    if any(_gives(text, answer, match) for answer in answers):
        return 1.0
    if reply.ending == "stop" or first_line:
        return 0.0
    may_follow = reply.chat and match in ("substring", "regex")
    begun = match != "regex" and any(_begun(tidy(text), tidy(a), match) for a in answers)
    return float("nan") if may_follow or begun or not text else 0.0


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
    text, answer = tidy(text), tidy(answer)
    if match == "exact":
        return text == answer
    pattern = whole_words(answer)
    return bool(re.match(_LEAD + pattern, text) if match == "prefix" else re.search(pattern, text))


def _begun(text: str, answer: str, match: Match) -> bool:
    """Whether the reply stops in the middle of the answer."""
    starts = [0, *(space.end() for space in re.finditer(" ", text) if match == "substring")]
    return any(answer.startswith(text[at:]) for at in starts)
