"""Where a whole prompt asks its question, and which mention of a fact the question is about."""

import re
from collections.abc import Sequence
from itertools import pairwise

# A question, with the choices and instructions that follow it, has at most this many characters.
_LONGEST = 1000
# It may be followed by this many sentences that are not known for what they are.
_UNKNOWN_CLOSINGS = 3
# Mentions stand together if no more than this many characters, in all, lie between them.
_TOGETHER = 120
_LABEL = re.compile(
    r"(?:^|(?<=[.!?。] ))[#*\[< ]*(?:question|query|q|问题)[ \d*]*(?:[:：\]>]|$)", re.I | re.M
)
_CUE = r"\W*(?:\w+ ){0,2}(?:answer|response|reply|output|assistant|a|答案?|回答)\W*[:：]"
_CHOICE = re.compile(r"[ (]*[A-Z][).] ")
_CLOSING = re.compile(
    rf"(?i:{_CUE})|(?:Please|Only|Just|Answer|Reply|Respond|Keep|Be|Think|Let's|Do not|Don't|Use|"
    r"Format|Output|Return|Put|Explain|If you|Your (?:answer|reply|response))\b.*[.!:]$"
)
_SENTENCE_END = re.compile(r"[.!?](?=\s+\S)|[。！？](?=\s*\S)")
_STOP = re.compile(r"[.!?](?!\w)|[。！？;\n]")
# In a script without spaces, each character counts as a word.
_WORD = re.compile(r"[^\W\u2e80-\uffff]+|\w")
_FUNCTION_WORDS = set(
    """a an and answer are as at by did do does for from had has have how in is it its of on or
    question that the this to was were what when where which who whom whose why with""".split()
)


def is_cue(text: str) -> bool:
    """Whether it only says that the answer comes next, as ``Answer:`` does."""
    return bool(re.fullmatch(rf"{_CUE}\W*", text, re.I))


def question_start(text: str, fact: int | None) -> int:
    """``fact`` is where a fact is first mentioned, which is before the question if it can be."""
    text = text.rstrip()
    at, is_sure = _asks_at(text)
    starts = _starts(text, at)
    if at and text[at - 1] == " " and _LABEL.match(text, at):
        starts.insert(0, at - 1)
    if fact is None:
        return starts[0]
    # The question itself may mention the answer, and so may its choices.
    line = text.rfind("\n", 0, max(fact, 0)) + 1
    if not (is_sure and (line <= at or _CHOICE.match(text, line))):
        starts += _starts(text, fact + _asks_at(text[fact:])[0]) if fact > at else []
        starts += _starts(text, len(text) - 1)
    if not any(starts):  # A prompt of one sentence is split at its last word.
        starts.append(len(text.rsplit(maxsplit=1)[0]) if len(text.split()) > 1 else 0)
    return next((start for start in starts if start > fact), starts[0])


def _asks_at(text: str) -> tuple[int, bool]:
    """A character of the question, and whether that is sure: of its label, or its question mark.
    Else it ends the last sentence that is no cue, choice or instruction."""
    near = max(0, len(text) - _LONGEST)
    if labels := [found.start() for found in _LABEL.finditer(text, near)]:
        return labels[-1], True
    cuts = [near, *(found.end() for found in _STOP.finditer(text, near)), len(text)]
    unknown: list[int] = []
    for start, stop in reversed([*pairwise(cuts)]):
        sentence, line = text[start:stop].strip(), text.rfind("\n", 0, start) + 1
        end = start + len(text[start:stop].rstrip()) - 1
        if not _WORD.search(sentence) or (line and _CHOICE.match(text, line)):
            continue
        if sentence[-1] in "?？" and len(unknown) <= _UNKNOWN_CLOSINGS:
            return end, True
        unknown += [end] * (not _CLOSING.match(sentence))
    return (unknown or [max(0, len(text) - 1)])[0], False


def _starts(text: str, at: int) -> list[int]:
    """Where a question that holds this character may start, the likeliest first: with the lines
    that lead up to it, with its own line, or with its sentence."""
    line, near = text.rfind("\n", 0, at) + 1, max(0, at - _LONGEST)
    starts = [line] * (line > near)
    while starts and "\n" in (before := text[near : starts[0]].rstrip()) and before[-1] in ":：?？":
        starts.insert(0, near + before.rfind("\n") + 1)
    ends = [found.end() for found in _SENTENCE_END.finditer(text, line) if found.end() <= at]
    return [*starts, *ends[-1:], line]


def asked_for(text: str, mentions: Sequence[range], question: str) -> int | None:
    """Of mentions that stand together, the one beside most of the question's words, or else the
    first. ``None`` if they stand apart."""
    first, last = mentions[0], mentions[-1]
    if last.stop - first.start - sum(map(len, mentions)) > _TOGETHER:
        return None
    asked, counts = {*_WORD.findall(question.casefold())} - _FUNCTION_WORDS, []
    edges = [max(0, first.start - _TOGETHER), *(each.stop for each in mentions)]
    for each, edge, following in zip(mentions, edges, [*mentions[1:], None], strict=False):
        before = _STOP.split(text[edge : each.start])[-1]
        after, *rest = _STOP.split(
            text[each.stop : following.start if following else each.stop + _TOGETHER]
        )
        # Words between two mentions of one sentence lead up to the second.
        beside = before + " " + after * bool(rest or not following)
        counts.append(len(asked.intersection(_WORD.findall(beside.casefold()))))
    return counts.index(max(counts))
