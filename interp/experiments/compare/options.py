"""The options of ``interp.compare``."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from interp.common.limits import MAX_MODULUS
from interp.common.options import OneOrMany, option
from interp.options.calls import listed_calls, read_call
from interp.options.command_line import call_text
from interp.options.run import RunOptions
from interp.options.shared import MODEL
from interp.options.values import LocalModel, ServedModel


def _written(rows: tuple[tuple[Any, ...], ...]) -> Iterator[str]:
    for row in rows:
        yield call_text(row[0]) if len(row) == 1 else f"[{', '.join(map(call_text, row))}]"


class CompareOptions(RunOptions):
    positional = ("entries",)
    unused = ("model",)
    servers = True

    entries: Annotated[tuple[Any, ...], OneOrMany] = option(
        ...,
        "models, servers, or folders of saved results; models are asked what the first result "
        "was, or else the first model's suite; in Python also results",
        {"name": "entries", "nargs": "*", "metavar": "FIRST OTHER"},
        accepts=f"{MODEL} | Iterable[{MODEL} | Result]",
    )
    as_seeds: bool = option(
        False, "take the models as training seeds of one design, and give its gap over seeds"
    )
    each: Annotated[tuple[Any, ...], OneOrMany] = option(
        (),
        'compare one model with itself under this intervention; each use adds a row, and "[A, B]" '
        "is one row under both",
        {"action": "append", "default": None, "metavar": "INTERVENTION", "write": _written},
        accepts="Intervention | str | Iterable[Intervention | str | Sequence[Intervention | str]]",
    )
    average: Annotated[tuple[Annotated[int, Field(ge=2, le=MAX_MODULUS)], ...], OneOrMany] = option(
        (),
        "add a row that averages over this many shifted copies of each prompt, as measure does",
        {"action": "append", "default": None, "type": int, "metavar": "N"},
        accepts="int | Iterable[int]",
    )

    @field_validator("each")
    @classmethod
    def _as_lists(cls, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
        listed = (listed_calls(x) if isinstance(x, str) else x for x in given)
        rows = tuple(tuple(x) if isinstance(x, list | tuple) else (x,) for x in listed)
        if not all(rows):
            raise ValueError("a list is empty, and the model as it is comes first anyway")
        for text in (x for row in rows for x in row if isinstance(x, str)):
            read_call(text, "each")
        return rows

    @property
    def can_move_grid(self) -> bool:
        return not self.average

    def _model(self) -> LocalModel | ServedModel:
        model: Any = super()._model()
        local: LocalModel = replace(
            model, source=next(iter(self.entries), None), alternatives=self.each
        )
        return local
