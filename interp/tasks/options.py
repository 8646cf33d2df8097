"""The sizes of a needle suite."""

from typing import Literal

from pydantic import Field

from interp.common.limits import MAX_EXAMPLES, MAX_LENGTH, MAX_MODULUS, MAX_SEED, MAX_VALUE_TOKENS
from interp.common.options import UNSET, Options, option

TaskName = Literal["text", "ids", "128k", "codes"]
PaddingKind = Literal["prefix", "in-sequence"]
FEWEST_RECORDS = 3


class SuiteOptions(Options):
    """What a user or a checkpoint's card may say about the suite. ``None`` leaves it open."""

    title = "task"

    task: TaskName | None = None
    length: int | None = option(
        None,
        "tokens per prompt",
        default_text="the model's own, or what the records need",
        ge=1,
        le=MAX_LENGTH,
    )
    modulus: int = option(
        8,
        "the number of phases; a phase is a position modulo this, and a multiple of the stride "
        "shows the period repeat",
        UNSET,
        "the smallest stride above 1, a scheme's chunk, or 8",
        ge=2,
        le=MAX_MODULUS,
    )
    records: int | None = option(
        None,
        "key-value records per prompt",
        default_text="the model's own, or 16, or 3 codes",
        ge=FEWEST_RECORDS,
        le=MAX_LENGTH,
    )
    questions: int | None = option(
        None,
        "how many records of each haystack (one set of records) are asked for, in one pass over it",
        default_text="32 for 128k, else 1",
        ge=1,
        le=MAX_EXAMPLES,
    )
    value_tokens: int = option(6, "tokens in a code", UNSET, ge=1, le=MAX_VALUE_TOKENS)
    demos: int | None = Field(default=None, ge=0, le=MAX_LENGTH)
    padding: PaddingKind = option(
        "prefix", "where the filler goes that moves the records: around them, or among them", UNSET
    )
    vary_query: bool = option(
        False, "give each example's last token another phase too, and map both phases"
    )
    link: str = ""
    end: str = "\n"
    seed: int = option(0, "decides the examples", UNSET, ge=0, le=MAX_SEED)
