"""The options of ``interp.trace``."""

from typing import Annotated, Any, Literal

from pydantic import field_validator

from interp.common.advice import spelled
from interp.common.heads import parse_heads
from interp.common.options import OneOrMany, option
from interp.errors import InterpError
from interp.experiments.ablate.options import UnitOptions
from interp.options.shared import NEEDLES, Judged, RunOptions
from interp.readers.items import Item, Items


class TraceOptions(UnitOptions, RunOptions):
    positional = ("model", "prompt")
    unused = (*NEEDLES, "move", "examples", "metric", "seed", "columns", "encoding")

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
        None,
        "all that fit",
        min_length=1,
    )
    shift: Literal["fact", "all", "question"] = "all"

    @property
    def judged(self) -> Judged:
        return "first token"

    @classmethod
    def _items(cls, given: dict[str, Any]) -> Items:
        if unused := [name for name in cls.unused if name in given]:
            raise InterpError(f"{spelled(unused[0])} does not go with a trace of one prompt")
        if not isinstance(given.get("prompt"), str):
            raise InterpError("give the prompt as text")
        fields = {
            "id": "the prompt",
            "document": given["prompt"],
            "answer": given.get("answer"),
            "fact": given.get("fact") or "",
        }
        return Items(name="one prompt", items=(Item.parse(fields, "the prompt"),))

    @field_validator("heads")
    @classmethod
    def _readable(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            parse_heads(name)
        return names
