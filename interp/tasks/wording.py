"""The words around the records of the 128K suite."""

import os
from pathlib import Path
from typing import Any

from pydantic import field_validator

from interp.common.schema import Schema
from interp.readers.settings import read_settings

KEY, EXAMPLES = "{key}", "{examples}"


class Wording(Schema):
    """Ours, wherever the user gives none.

    Attributes:
        instruction: Opens the prompt. ``{examples}`` stands for three records that are not in it.
        question: Ends the prompt, where the value would come. ``{key}`` stands for the key.
        prose: What fills the prompt around the records.
    """

    instruction: str = (
        "Somewhere in the long text below is a run of records. Each record is a key, a colon and a "
        f"value, and looks like one of these three samples.\n{EXAMPLES}\nThe samples are not among "
        "the records. Read the records closely, because you will be asked for the value of one "
        "key at the end.\n"
    )
    question: str = (
        f'Which value do the records give for the key "{KEY}"? Reply with that value alone. '
        f'The value of "{KEY}" is "'
    )
    prose: str | None = None

    @field_validator("question")
    @classmethod
    def _names_the_key(cls, question: str) -> str:
        if KEY not in question:
            raise ValueError(f"it must name the key, as {KEY}")
        return question

    @field_validator("prose")
    @classmethod
    def _has_words(cls, prose: str | None) -> str | None:
        if prose is not None and not prose.strip():
            raise ValueError("it is empty")
        return prose

    @classmethod
    def read(cls, given: Any) -> "Wording":
        """From a settings file, or from a mapping."""
        if isinstance(given, str | os.PathLike):
            return cls.parse(read_settings(Path(given).expanduser()), os.fspath(given))
        return cls.parse(given, "wording")
