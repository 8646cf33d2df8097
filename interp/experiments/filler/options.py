"""The options of ``interp.filler``."""

from typing import Annotated, Self

from pydantic import model_validator

from interp.common.limits import MAX_MODULUS
from interp.common.options import UNSET, OneOrMany, option
from interp.options.shared import NEEDLES, Judged, RunOptions


class FillerOptions(RunOptions):
    positional = ("model", "prompt", "candidates")
    unused = (*NEEDLES, "move", "examples", "metric", "seed", "columns")
    servers = True

    prompt: str | None = option(
        None,
        "with chat, its last line starts the reply",
        None,
        "a piece of code, or a list of words",
    )
    candidates: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "a and b, as they would follow the prompt; each counts by its first token",
        {"nargs": 2, "metavar": ("A", "B")},
    )
    families: Annotated[tuple[str, ...], OneOrMany] | None = option(
        None,
        "a docstring (A), comments with = or * (B, C), a reworded comment (D), or dots (plain)",
        {"name": "--family", "action": "append", "metavar": "{A,B,C,D,plain}"},
        usual="A to D; for a lab model, plain",
    )
    shortest: int = option(24, "the first filler's tokens")
    modulus: int = option(16, "how many lengths in a row", UNSET, ge=2, le=MAX_MODULUS)

    @property
    def judged(self) -> Judged:
        return "first token"

    @property
    def is_suite(self) -> bool:
        return False

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if (self.prompt is None) != (self.candidates is None) or len(self.candidates or "ab") != 2:
            raise ValueError("give a prompt and two candidates together, or neither")
        if not all(candidate.strip() for candidate in self.candidates or ()):
            raise ValueError("a candidate is blank: give two that can be seen")
        why = "does not apply: the sweep has one prompt and one metric"
        self.refuse(["task", "own", "examples", "metric"], why)
        return self

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | dict.fromkeys(["seed", "shift"], "on a filler sweep")
