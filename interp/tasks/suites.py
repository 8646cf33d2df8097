"""Choosing a needle suite's sizes from the user's options and the model's own defaults."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.tasks import long
from interp.tasks.balance import least_filler, usual_filler
from interp.tasks.haystacks import require_room
from interp.tasks.lexicon import id_lexicon, text_lexicon
from interp.tasks.needles import NeedleSuite, fixed_tokens
from interp.tasks.options import FEWEST_RECORDS, SuiteOptions
from interp.tasks.tokenizer import HubTokenizer, Tokenizer
from interp.tasks.worded import WordedSuite, lexicon_and_frame
from interp.tasks.wording import Wording

_USUAL_RECORDS = 16
_MOST_DEMOS = 8


def build_suite(
    tokenizer: Tokenizer | None,
    vocab_size: int,
    card: Mapping[str, Any],
    wording: Wording | None = None,
    local_window: int = 0,
    **given: Any,
) -> NeedleSuite:
    """The suite that ``given`` asks for, with ``card`` and then our defaults for the rest.

    A length that the user gives is exact, and the number of records yields to it unless that is
    given too. A length that nobody gave grows to fit. Questions that nobody gave shrink to fit.
    """
    options = SuiteOptions.parse({**card, **given}, "")
    kind: Callable[..., NeedleSuite] = NeedleSuite
    fewest_filler = least_filler
    if options.task == "128k":
        kind, fewest_filler = long.LongSuite, usual_filler
        options = SuiteOptions.parse({**_long_defaults(card, given), **given}, "")
    if options.task == "text" and tokenizer is None:
        raise InterpError("task text needs a tokenizer and this model has none: use task ids")
    if options.task == "ids":
        tokenizer = None
    modulus, length = options.modulus, options.length
    least = fewest_filler(modulus)
    # Without a card, a long prompt is filled with records, not with filler.
    records = options.records or (_USUAL_RECORDS if length is None else length // 3)
    frame = None
    if options.task == "128k" and isinstance(tokenizer, HubTokenizer):
        assert length is not None
        lexicon, frame = lexicon_and_frame(tokenizer, wording or Wording(), records, length)
        kind = partial(WordedSuite, frame=frame)
    elif wording is not None:
        raise InterpError(
            f"{spelled('wording')} is for task 128k, on a model with a Hugging Face tokenizer"
        )
    elif tokenizer is None:
        lexicon = id_lexicon(vocab_size)
    else:
        lexicon = text_lexicon(tokenizer, records, options.link, options.end)
    if "records" in given and records > lexicon.capacity:
        raise InterpError(
            f"records is {records}, but this vocabulary has distinct words for {lexicon.capacity}"
        )
    records = max(FEWEST_RECORDS, min(records, lexicon.capacity))

    def demos(records: int) -> int:
        usual = min(_MOST_DEMOS, max(1, records // 4))
        return usual if options.demos is None else min(options.demos, records - 1)

    def needs(records: int, filler: int) -> int:
        if options.vary_query:
            filler += modulus - 1
        if frame is not None:
            return len(lexicon.start) + frame.length + records * lexicon.record_length + filler
        return fixed_tokens(lexicon, records, demos(records)) + filler

    if length is None or "length" not in given:
        length = max(length or 0, needs(records, least if length else usual_filler(modulus)))
    if "records" not in given:
        filler = least if options.records else max(least, min(usual_filler(modulus), length // 2))
        while records > FEWEST_RECORDS and needs(records, filler) > length:
            records -= 1
    if (shortest := needs(records, least)) > length:
        raise InterpError(
            f"length {length} is too short: {records} records balanced at modulus {modulus} "
            f"need at least {shortest} tokens"
        )
    sizes = modulus, length, records, demos(records)
    suite = kind(lexicon, *sizes, options.padding, options.seed, tokenizer, options.vary_query)
    suite = replace(suite, local_window=local_window)
    usual = long.QUESTIONS if options.task == "128k" else 1
    questions = options.questions or max(1, min(usual, suite.room))
    require_room(questions, suite.room, records)
    return replace(suite, questions=questions)


def _long_defaults(card: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    length = given.get("length", long.LENGTH)
    sizes = {"length": length, "records": max(FEWEST_RECORDS, length // long.TOKENS_PER_RECORD)}
    # A model whose card says how records end knows no other punctuation.
    form = {"end": card["end"]} if "end" in card else {"link": ":", "end": "."}
    return {**sizes, **form, "demos": 0, "modulus": 8}
