"""The options of ``interp.audit``."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import MAX_MODULUS, MAX_REPLY_TOKENS
from interp.common.options import UNSET, option
from interp.errors import InterpError
from interp.experiments.plan.options import FRACTION
from interp.options.shared import NEEDLES, FileOptions, Judged, RunOptions
from interp.readers.items import Items, Shift, one_document, read_items

Match = Literal["prefix", "exact", "substring", "regex"]
_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
_TEXT = {"metavar": "TEXT"}


class AuditOptions(RunOptions):
    positional = ("model", "path")
    unused = (*NEEDLES, "metric", "seed")
    servers = True

    model: Any = option(..., str(RunOptions.model_fields["model"].description))
    path: PathLike = option(
        ...,
        "a table with document, question and answer, or with messages; or one text",
        {"name": "path", "nargs": "?", "metavar": "FILE"},
    )
    modulus: int = option(
        8, "the number of phases", UNSET, "twice the smallest stride, or 8", ge=2, le=MAX_MODULUS
    )
    question: Any = option(None, "what to ask of that one text", _TEXT)
    answer: Any = option(
        None, "what to expect; of several, any will do", _TEXT | {"action": "append"}
    )
    fact: Any = option(None, "its words whose phase counts", _TEXT, "the token before the answer")
    shift: Shift = option(
        "fact", "what moves: the fact, at a fixed length; all of the prompt; or the question"
    )
    match: Match | None = option(
        None,
        "how a reply must give the answer: prefix, exact, substring or regex",
        usual="substring in a chat, else prefix",
    )
    max_tokens: int | None = option(
        None, "the longest reply", usual="64 in a chat", ge=1, le=MAX_REPLY_TOKENS
    )
    fail_above: float | None = option(
        None,
        "the largest gap that passes, as a fraction; a flag also takes points",
        FRACTION,
        ge=0,
        le=1,
    )
    inconclusive: Literal["pass", "fail"] | None = option(
        None, "pass or fail, if the gap's interval holds that limit", usual="by the observed gap"
    )

    @classmethod
    def _items(cls, given: dict[str, Any]) -> Items:
        if "task" in given or given.get("metric", "accuracy") != "accuracy":
            raise InterpError("an audit's task is its file, and its metric is accuracy")
        files = FileOptions.among(given)
        return _read(files, *map(given.get, ("path", "question", "answer", "fact")))

    @model_validator(mode="after")
    def _answers_can_be_matched(self) -> Self:
        assert self.own is not None
        if self.fail_above is None:
            self.refuse(["inconclusive"], f"goes with {spelled('fail_above')}")
        _check_answers(self.own, self.match)
        return self

    @property
    def judged(self) -> Judged:
        return "reply"

    @property
    def can_move_grid(self) -> bool:
        return True

    def without_effect(self) -> dict[str, str]:
        idle = {} if self.question is None else {"columns": "on one text"}
        return super().without_effect() | idle | {"seed": "on an audit"}


def _read(files: FileOptions, path: Any, question: Any, answer: Any, fact: Any) -> Items:
    if question is not None:
        return one_document(path, files.encoding, question=question, answer=answer, fact=fact or "")
    if answer is not None or fact is not None:
        raise InterpError(
            f"an answer and a fact go with {spelled('question')}; a file of items has columns"
        )
    try:
        return read_items(path, files.columns, files.encoding)
    except InterpError as error:
        if Path(path).suffix.lower() in _TABLES:
            raise
        raise InterpError(f"{error}; if it is one document, add {spelled('question')}") from None


def _check_answers(items: Items, match: Match | None) -> None:
    if match is not None and not items.items[0].answer:
        raise InterpError(
            f"{spelled('match')} compares replies with answers, and {items.name} has none"
        )
    for item in items.items if match == "regex" else ():
        for answer in item.answer:
            try:
                re.compile(answer)
            except (re.error, RecursionError, OverflowError) as error:
                raise InterpError(
                    f"{item.id}: {answer!r} is no regular expression ({error})"
                ) from None
