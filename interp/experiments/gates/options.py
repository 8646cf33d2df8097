"""The options of ``interp.gates``."""

from typing import Any

from interp.common.options import option
from interp.options.run import RunOptions
from interp.options.shared import OutputOptions


class GatesOptions(RunOptions):
    knockouts: bool = option(
        True, "also knock out each KV head, to see if its gates predict the phases hurt", None
    )

    def without_effect(self) -> dict[str, str]:
        idle = {} if self.knockouts else {"metric": "without knockouts"}
        return super().without_effect() | idle


class GateBiasOptions(OutputOptions):
    positional = ("model",)

    model: Any = option(
        None, "a bundled model's name, a checkpoint folder or a Hugging Face id", accepts="PathLike"
    )
    revision: str | None = option(None, "a branch, a tag or a commit of a Hugging Face id")

    def implied_flags(self) -> list[str]:
        return ["--weights-only"]
