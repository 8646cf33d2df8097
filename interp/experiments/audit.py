"""A user's own prompts at every phase."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd
from pydantic import Field

from interp.common.files import PathLike
from interp.common.limits import MAX_REPLY_TOKENS
from interp.common.schema import Schema
from interp.errors import InterpError
from interp.options.shared import Options, RunOptions
from interp.readers.items import Item, Items, Shift, one_document, read_items, write_items
from interp.results.audit import Audit
from interp.results.base import CLEAN
from interp.runner.job import Job, Model, Scorer
from interp.runner.launch import launch
from interp.tasks.matching import Match, tidy, verdict
from interp.tasks.own import OwnTask
from interp.tasks.queries import MOVED, Reply


class _Asked(Schema):
    match: Match | None
    max_tokens: int | None = Field(ge=1, le=MAX_REPLY_TOKENS)
    fail_above: float | None = Field(ge=0, le=1)


def audit_documents(
    model: Model,
    path: PathLike,
    *,
    question: str | None = None,
    answer: str | Sequence[str] | None = None,
    fact: str | None = None,
    shift: Shift = "fact",
    match: Match | None = None,
    max_tokens: int | None = None,
    fail_above: float | None = None,
    **options: Unpack[Options],
) -> Audit:
    """Shift each prompt of a file through all phases, and see whether its answer survives.

    Args:
        model: A hooked model, anything that ``interp.load`` takes, or a server's URL.
        path: Items in JSONL or CSV; or, with ``question``, one text file.
        question: What to ask of that text.
        answer: What to expect; of several, any will do.
        fact: The words of that text whose phase counts. By default, the token before the answer.
        shift: Move the ``"fact"`` alone, with the length and the question's position fixed; or
            ``"all"`` of the prompt; or the ``"question"`` alone.
        match: ``"prefix"``, ``"exact"``, ``"substring"`` or ``"regex"``. By default, substring for
            a chat reply and prefix for a bare continuation.
        max_tokens: The longest reply. By default 64 in a chat, and else a few past the answer.
        fail_above: The gap, as a fraction, above which the result's ``passed`` is false.
        **options: As for ``measure_phases``.
    """
    asked = _Asked.parse({"match": match, "max_tokens": max_tokens, "fail_above": fail_above}, "")
    if options.get("task") is not None or options.get("metric") not in (None, "accuracy"):
        raise InterpError("an audit's task is its file, and its metric is accuracy")
    items = _read(path, question, answer, fact)
    _check_answers(items, asked.match)
    settled = RunOptions.of(options, task=items, shift=shift)
    result = launch(Audit, model, settled, partial(_plan, asked), hooks=False)
    if question is not None and settled.folder is not None:
        write_items(items, settled.folder)
    result.limit = fail_above
    return result


def _read(path: PathLike, question: str | None, answer: object, fact: str | None) -> Items:
    if question is not None:
        return one_document(path, question=question, answer=answer, fact=fact or "")
    if answer is not None or fact is not None:
        raise InterpError("--answer and --fact go with --question; a file of items has columns")
    try:
        return read_items(path)
    except InterpError as error:
        if Path(path).suffix.lower() in (".csv", ".tsv", ".jsonl", ".json"):
            raise
        raise InterpError(f"{error}; if it is one document, add --question") from None


def _check_answers(items: Items, match: Match | None) -> None:
    if match is not None and not items.items[0].answer:
        raise InterpError(f"--match compares replies with answers, and {items.name} has none")
    for item in items.items if match == "regex" else ():
        for answer in item.answer:
            try:
                re.compile(answer)
            except (re.error, RecursionError, OverflowError) as error:
                raise InterpError(
                    f"{item.id}: {answer!r} is no regular expression ({error})"
                ) from None


def _plan(asked: _Asked, scorer: Scorer) -> Job:
    task = scorer.task
    assert isinstance(task, OwnTask)
    answers = (answer for item in task.items for answer in item.answer)
    # No token is shorter than a byte, and few are shorter than two.
    usual = 8 + max((len(answer.encode()) // 2 for answer in answers), default=24)

    def limit() -> int:
        return asked.max_tokens or (max(64, usual) if scorer.chats else usual)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        shifted = {number: task.shifted(number) for number in examples}
        replies = iter(scorer.ask([s.query for each in shifted.values() for s in each], limit()))
        for number, each in shifted.items():
            own = [next(replies) for _ in each]
            yield pd.DataFrame(
                {
                    "condition": CLEAN,
                    "example": number,
                    "phase": range(task.modulus),
                    "position": [s.position for s in each],
                    "shift": [s.shift for s in each],
                    "correct": _verdicts(task.items[number], own, asked.match),
                    "ending": [reply.ending for reply in own],
                    "extra_tokens": [reply.extra_tokens for reply in own],
                    "reply": [reply.text for reply in own],
                }
            )

    return Job(Audit, [CLEAN], rows, {"match": asked.match, "max_tokens": asked.max_tokens})


def _verdicts(item: Item, replies: Sequence[Reply], match: Match | None) -> list[float]:
    """With no answer to expect, a reply is right if it is the item's commonest one."""
    if item.answer:
        return [
            verdict(r, item.answer, match or ("substring" if r.chat else "prefix")) for r in replies
        ]
    # Declining is behaviour too. A reply that ran out before its first word is none.
    said = [
        None if r.ending == MOVED or (r.ending == "length" and not r.text) else tidy(r.text)
        for r in replies
    ]
    counts = Counter(text for text in said if text is not None)
    # A tie goes by the alphabet: by order, it would always favour the first phase.
    usual = max(sorted(counts), key=counts.__getitem__, default=None)
    return [math.nan if text is None else float(text == usual) for text in said]
