"""The card beside a trained checkpoint: how it was made, and how to question it."""

from pathlib import Path
from typing import Any

from interp.common.files import read_versioned, write_versioned
from interp.common.schema import Schema
from interp.tasks.tokenizer import WordTokenizer

FORMAT = "phase-interp card"
FORMAT_VERSION = 1
FILE = "card.json"


class Card(Schema):
    """The contents of ``card.json``.

    Attributes:
        recipe: Everything that ``interp.train`` needs to make the checkpoint again.
        suite: The needle suite's defaults for this model.
        words: The vocabulary, in order of token id; ``None`` if it takes raw ids only.
        text_digest: A SHA-256 of the tokens of the text that it was trained on, if any.
        training: Steps, seconds, device and library versions; ``None`` until training has ended.
        profile: What ``interp.measure --json`` gave on fresh examples.
    """

    recipe: dict[str, Any]
    seed: int
    notes: str = ""
    suite: dict[str, Any] = {}
    words: tuple[str, ...] | None = None
    text_digest: str | None = None
    training: dict[str, Any] | None = None
    profile: dict[str, Any] | None = None

    @property
    def tokenizer(self) -> WordTokenizer | None:
        return None if self.words is None else WordTokenizer(self.words)

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, FORMAT, FORMAT_VERSION, self.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path) -> "Card | None":
        path = folder / FILE
        if not path.exists():
            return None
        return cls.parse(read_versioned(path, FORMAT, FORMAT_VERSION), path)
