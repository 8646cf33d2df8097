"""The options that all experiments share. They are checked before anything slow is loaded."""

import os
from typing import Literal, TypedDict

from pydantic import Field

from interp.limits import MAX_EXAMPLES, MAX_LENGTH, MAX_MODULUS, MAX_SEED
from interp.schema import Schema

Metric = Literal["accuracy", "logprob", "logit-diff"]
TaskName = Literal["text", "ids", "128k"]
PaddingKind = Literal["prefix", "in-sequence"]

FEWEST_RECORDS = 3


class Options(TypedDict, total=False):
    """Keyword arguments of every experiment. ``None`` stands for the default.

    Attributes:
        task: ``"text"``, raw ``"ids"`` or the paper's ``"128k"``. Default: text if it can be.
        examples: Examples per phase. Default: 100, or 32 above 10 million parameters.
        length: Tokens in each prompt. Default: the card's, else what the records need.
        modulus: The number of phases. Default: the smallest stride above 1, or 8.
        records: Key-value records in each prompt. Default: the card's, else 16 or what fits.
        padding: Filler around the records (``"prefix"``) or among them (``"in-sequence"``).
        metric: ``"accuracy"``, ``"logprob"`` or ``"logit-diff"``.
        seed: Decides the examples.
        quantise: Round a DeepSeek model's cache and indexer, as its reference does.
        device: Where to load a model that is given by name.
        offload: A folder for the weights of such a model that do not fit in memory.
        out: A folder for the rows and the figure. A rerun does only what is missing.
        progress: Show a progress bar on stderr.
    """

    task: TaskName | None
    examples: int | None
    length: int | None
    modulus: int | None
    records: int | None
    padding: PaddingKind | None
    metric: Metric | None
    seed: int | None
    quantise: bool
    device: str | None
    offload: str | os.PathLike[str] | None
    out: str | os.PathLike[str] | None
    progress: bool


class SuiteOptions(Schema):
    """What a user or a checkpoint's card may say about the suite. ``None`` leaves it open."""

    task: TaskName | None = None
    length: int | None = Field(default=None, ge=1, le=MAX_LENGTH)
    modulus: int = Field(default=8, ge=2, le=MAX_MODULUS)
    records: int | None = Field(default=None, ge=FEWEST_RECORDS, le=MAX_LENGTH)
    demos: int | None = Field(default=None, ge=0, le=MAX_LENGTH)
    padding: PaddingKind = "prefix"
    link: str = ""
    end: str = "\n"
    seed: int = Field(default=0, ge=0, le=MAX_SEED)


class RunOptions(SuiteOptions):
    examples: int | None = Field(default=None, ge=1, le=MAX_EXAMPLES)
    metric: Metric = "accuracy"
    quantise: bool = False
    device: str | None = None
    offload: str | os.PathLike[str] | None = None
    out: str | os.PathLike[str] | None = None
    progress: bool = True

    @classmethod
    def of(cls, options: Options) -> "RunOptions":
        return cls.parse({name: value for name, value in options.items() if value is not None}, "")

    def suite(self) -> dict[str, object]:
        """The suite's options that were really given."""
        given = self.model_fields_set & SuiteOptions.model_fields.keys()
        return {name: getattr(self, name) for name in given}
