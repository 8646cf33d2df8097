"""The options of ``interp.audit``."""

import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS, MAX_REPLY_TOKENS
from interp.common.options import UNSET, option
from interp.errors import InterpError
from interp.experiments.plan.options import FRACTION
from interp.options.run import RunOptions
from interp.options.shared import MODEL, NEEDLES, Judged
from interp.readers.items import Items, Shift, one_document
from interp.tasks.matching import Match

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
_TEXT = {"metavar": "TEXT"}


class AuditOptions(RunOptions):
    positional = ("model", "path")
    unused = (*NEEDLES, "metric", "seed", "keep_prompts")
    servers = True
    quoting = ("question",)
    # Within one stride a trend cannot be told from a period.
    strides = 2

    model: Any = option(..., str(RunOptions.model_fields["model"].description), accepts=MODEL)
    path: Any = option(
        ...,
        "a table of items, or one text; a table has the columns document, question and answer, or "
        "messages",
        {"name": "path", "nargs": "?", "metavar": "FILE"},
        accepts="PathLike | Sequence[Mapping[str, Any]] | DataFrame",
    )
    modulus: int = option(
        8, "the number of phases", UNSET, "twice the smallest stride, or 8", ge=2, le=MAX_MODULUS
    )
    question: Any = option(None, "what to ask, if the file is one text", _TEXT, accepts="str")
    answer: Any = option(
        None,
        "the right answer to that question; of several, any will do",
        _TEXT | {"action": "append"},
        accepts="str | Sequence[str]",
    )
    fact: Any = option(
        None,
        "the words of that text whose phase counts",
        _TEXT,
        "the token before the answer",
        accepts="str",
    )
    shift: Shift = option(
        "fact",
        "what the filler moves: the fact, while the length stays; all of the prompt; or only the "
        "question",
    )
    match: Match | None = option(
        None,
        "how a reply must give the answer; case never matters, and only regex matches inside a "
        "word",
        default_text="substring in a chat, else prefix",
    )
    max_tokens: int | None = option(
        None,
        "the longest reply, in tokens",
        default_text="64 in a chat, else a few past the answer",
        ge=1,
        le=MAX_REPLY_TOKENS,
    )
    dense: bool = option(False, "also ask the model with no interventions, as a baseline")
    fail_above: float | None = option(
        None,
        "exit 1 if the gap between phases is above this; 10, 10% and 0.1 mean the same, and the "
        "gap's 95% interval is what is compared; in Python a fraction",
        FRACTION,
        ge=0,
        le=1,
    )
    fail_loss_above: float | None = option(
        None,
        "exit 1 if the mean falls by more than this, against the model with no interventions",
        FRACTION,
        ge=0,
        le=1,
    )
    inconclusive: Literal["pass", "fail"] = option(
        "fail", "the verdict if the gap or the loss may lie on either side of its limit"
    )

    @model_validator(mode="after")
    def _one_kind_of_check(self) -> Self:
        if self.has("task") or self.metric != "accuracy":
            raise InterpError("an audit's task is its file, and its metric is accuracy")
        if self.fail_above is None and self.fail_loss_above is None:
            limits = f"{spelled('fail_above')} or {spelled('fail_loss_above')}"
            self.refuse(["inconclusive"], f"goes with {limits}")
        return self

    def items(self) -> Items:
        items = self._read_items()
        _check_answers(items, self.match)
        if not items.items[0].answer:
            limit = ["fail_loss_above"] * (self.fail_loss_above is not None)
            self.refuse([*limit, "dense"], f"needs answers, and {items.name} has none")
        return items

    def _read_items(self) -> Items:
        is_file = isinstance(self.path, str | os.PathLike)
        if not is_file:
            if not (isinstance(self.path, list | tuple) or hasattr(self.path, "columns")):
                raise InterpError("path takes a file, a list of items or a DataFrame")
            self.refuse(["question"], "goes with a file of one text; items have their own")
        if self.question is not None:
            fields = {"question": self.question, "answer": self.answer, "fact": self.fact or ""}
            return one_document(self.path, self.encoding, **fields)
        self.refuse(
            ["answer", "fact"], f"goes with {spelled('question')}; a file of items has columns"
        )
        from interp.readers.layouts import read_items  # Only now, since it loads pandas.

        try:
            return read_items(self.path, self.columns, self.encoding)
        except InterpError as error:
            if not is_file or Path(self.path).suffix.lower() in _TABLES:
                raise
            advice = f"if it is one document, add {spelled('question')}"
            raise InterpError(f"{error}; {advice}") from None

    @property
    def judged(self) -> Judged:
        return "reply"

    @property
    def can_move_grid(self) -> bool:
        return True

    def without_effect(self) -> dict[str, str]:
        idle = {} if self.question is None else {"columns": "on one text"}
        return super().without_effect() | idle | {"seed": "on an audit"}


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
