"""The options of ``interp.trace``."""

from typing import Annotated, Literal

from pydantic import field_validator

from interp.common.heads import parse_heads
from interp.common.options import OneOrMany, option
from interp.options.run import RunOptions
from interp.options.shared import HEAD_FLAG, NEEDLES, Judged, UnitOptions
from interp.readers.items import Item, Items


class TraceOptions(UnitOptions, RunOptions):
    positional = ("model", "prompt")
    quoting = ("prompt",)
    unused = (*NEEDLES, "half", "move", "examples", "metric", "seed", "columns", "encoding")

    prompt: str = option(
        ..., "the text, up to where the answer would come", {"name": "prompt", "metavar": "TEXT"}
    )
    answer: str | None = option(
        None, "the token to explain", {"metavar": "TEXT"}, "the model's own"
    )
    fact: str | None = option(
        None, "the words whose phase counts", {"metavar": "TEXT"}, "the token before the answer"
    )
    heads: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        'the heads or layers to keep, such as ["L4", "L12H3"]',
        HEAD_FLAG,
        "all that fit",
        min_length=1,
    )
    keep_prompts: bool = option(False, "let the folder's page, and reports of it, show the prompt")
    shift: Literal["fact", "all", "question"] = "all"

    @property
    def judged(self) -> Judged:
        return "first token"

    def items(self) -> Items:
        self.refuse(self.unused, "does not go with a trace of one prompt")
        fields = {"document": self.prompt, "answer": self.answer, "fact": self.fact or ""}
        item = Item.parse({"id": "the prompt", **fields}, "the prompt")
        return Items(name="one prompt", items=(item,))

    @field_validator("heads")
    @classmethod
    def _readable(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            parse_heads(name)
        return names
