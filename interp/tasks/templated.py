"""Finding the turns of a text that already holds the chat template, by that template's marks."""

import re
from functools import lru_cache
from typing import NamedTuple

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.readers.items import Item, Span
from interp.tasks.tokenizer import Tokenizer

_SAID = "Zyzzyva"
_BRACKETED = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_ANY_TEMPLATE = re.compile(rf"\s*(?:{_BRACKETED})")
_ANY_USER = re.compile(r"\[INST\]|<[|｜]user|(?:[|｜]|_turn)>user\s*[\n<]", re.I)


class _Marks(NamedTuple):
    """``seam`` is all that stands between two turns; ``start`` and ``end``, around the text."""

    seam: re.Pattern[str]
    start: re.Pattern[str]
    end: re.Pattern[str]


def with_turns(item: Item, tokenizer: Tokenizer, chat: bool) -> Item:
    """The item, which knows its turns if its text holds the tokenizer's template."""
    texts = [turn["content"] for turn in item.turns]
    marks = _marks_of(tokenizer)
    found = [_spans(text, marks) if marks else () for text in texts]
    # With ``chat``, the text has to open the reply by itself.
    is_open = marks and found[0] and not [*marks.seam.finditer(texts[0])][-1]["user"]
    if found[0] and len(texts) == 1 and (is_open or not chat):
        return item.model_copy(update={"spans": found[0]})
    is_foreign = any(_ANY_TEMPLATE.match(text) and _ANY_USER.search(text) for text in texts)
    if any(found) or (is_foreign and (chat or item.messages)):
        plainly = "give it as a whole prompt under document, without " + spelled("chat", True)
        raise InterpError(
            f"{item.id}: the text already holds a chat template, and would get a second: take its "
            f"marks out, or {plainly}"
        )
    return item


def _spans(text: str, marks: _Marks) -> tuple[Span, ...]:
    """None for a text that only quotes the marks: it neither starts with one, nor opens a reply."""
    seams = list(marks.seam.finditer(text))
    roles = ["user" if seam["user"] else "assistant" for seam in seams]
    start = marks.start.match(text)
    assert start is not None
    opens_reply = roles[-1:] == ["assistant"] and not text[seams[-1].end() :].strip()
    if "user" not in roles or not (start[0].strip() or seams[0].start() == 0 or opens_reply):
        return ()
    end = marks.end.search(text, max(seams[-1].end(), len(text) - 256))
    stops = [*(seam.start() for seam in seams), end.start() if end else len(text)]
    spans = map(Span, ["system", *roles], [start.end(), *(x.end() for x in seams)], stops)
    return tuple(span for span in spans if text[span.start : span.stop].strip())


@lru_cache(maxsize=4)
def _marks_of(tokenizer: Tokenizer) -> _Marks | None:
    """From a short conversation in the template. A role's mark is what the other's seam lacks."""
    if not tokenizer.has_template:
        return None
    try:
        ids = tokenizer.chat([{"role": x, "content": _SAID} for x in ("user", "assistant", "user")])
        _, to_reply, to_user, last = (sample := tokenizer.decode(ids)).split(_SAID)
    except (InterpError, ValueError):
        return None
    special = {tokenizer.decode([token]).strip() for token in {*ids} & {*tokenizer.stops}} - {""}
    signs = [*special, *re.findall(_BRACKETED, sample)]
    mark = "|".join(map(re.escape, sorted(signs, key=len, reverse=True))) or "(?!)"
    reply, user = (re.findall(rf"{mark}|#+|\w+:?|\S", seam) for seam in (to_reply, to_user))
    own_reply = [i for i, piece in enumerate(reply) if piece not in user]
    own_user = [i for i, piece in enumerate(user) if piece not in reply]
    if not own_reply or not own_user:
        return None

    def opening(pieces: list[str], at: int) -> str:
        """A bare word, such as ``user``, counts only after the mark that comes before it."""
        if not pieces[at].isalnum():
            return re.escape(pieces[at])
        return r"\s*".join(map(re.escape, pieces[max(0, at - 1) : at + 1])) + r"\b"

    user_mark, reply_mark = opening(user, own_user[-1]), opening(reply, own_reply[0])
    words = "|".join(re.findall(r"\w+", re.sub(mark, " ", to_reply + last))) or "(?!)"
    other = rf"(?!{user_mark}|{reply_mark})(?:{mark}|#+)"
    before, after = rf"(?:{other}\s*){{0,8}}", rf"(?:\s*(?:{words})?{other})*[^\S ]*"
    return _Marks(
        re.compile(rf"{before}(?:(?P<user>{user_mark})|{reply_mark}){after}"),
        re.compile(rf"\s*(?:(?:{mark})(?:system\b)?\s*)*"),
        re.compile(rf"(?:(?:{mark})\s*)+\Z"),
    )
