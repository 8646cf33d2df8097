"""The filler sweep: does a decoration in front of a prompt change its next token?"""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd

from interp.checkpoints.card import Card
from interp.checkpoints.locate import bundled_models, is_server, locate
from interp.errors import InterpError
from interp.options.shared import Options, RunOptions
from interp.readers.items import Item, Items, write_items
from interp.results.base import CLEAN
from interp.results.filler import FillerSweep
from interp.runner.job import Job, Model, Scorer
from interp.runner.launch import launch
from interp.tasks import examples
from interp.tasks.own import OwnTask
from interp.tasks.tokenizer import WordTokenizer


def sweep_filler(
    model: Model = None,
    prompt: str | None = None,
    candidates: tuple[str, str] | None = None,
    *,
    families: str | Iterable[str] | None = None,
    shortest: int = 24,
    **options: Unpack[Options],
) -> FillerSweep:
    """P(a) - P(b) for the next token, as filler in front of the prompt grows a token at a time.

    Args:
        model: A hooked model, anything that ``interp.load`` takes, or a server's URL.
        prompt: By default a piece of code, or a list of words for a lab model.
        candidates: a and b, as they would follow the prompt. Each counts by its first token.
        families: ``"A"`` to ``"D"``, or ``"plain"``. By default A to D; for a lab model, plain.
        shortest: The first filler's tokens. ``modulus`` lengths follow from there; by default 16.
        **options: As for ``measure_phases``. With ``chat``, the last line starts the reply.
    """
    if (prompt is None) != (candidates is None) or len(candidates or "ab") != 2:
        raise InterpError("give a prompt and two candidates together, or neither")
    if unused := [name for name in ("task", "examples", "metric") if options.get(name) is not None]:
        raise InterpError(f"--{unused[0]} does not apply: the sweep has one prompt and one metric")
    words = _reads_words(model, options)
    usual = examples.WORDS if words else examples.CODE
    text, answer, rival = usual if prompt is None or candidates is None else (prompt, *candidates)
    if not answer.strip() or not rival.strip():
        raise InterpError("a candidate is blank: give two that can be seen")
    fields: dict[str, object] = {"document": text}
    if options.get("chat"):
        head, _, last = text.rpartition("\n")
        turns = [("user", head or "Continue."), *[("assistant", last)] * bool(last)]
        fields = {"messages": [{"role": role, "content": content} for role, content in turns]}
    fields |= {"answer": answer, "rival": rival, "filler_tokens": shortest}
    chosen = (
        [families]
        if isinstance(families, str)
        else list(families or (["plain"] if words else "ABCD"))
    )
    listed = {}
    for family in chosen:
        item = Item.parse({"id": family, "filler": family, **fields}, "")
        listed[item.filler] = item.model_copy(update={"id": item.filler})
    items = Items(
        name="the example prompt" if prompt is None else "the prompt", items=tuple(listed.values())
    )
    settled = RunOptions.of(options, task=items, modulus=options.get("modulus") or 16)
    result = launch(FillerSweep, model, settled, _plan, hooks=False)
    if settled.folder is not None:
        write_items(items, settled.folder)
    return result


def _reads_words(model: Model, options: Options) -> bool:
    if not isinstance(model, str | os.PathLike | None):
        return isinstance(model.tokenizer, WordTokenizer)
    if is_server(model) and (model := options.get("tokenizer")) is None:
        return options.get("served_model") in bundled_models()
    source = locate(model)
    card = Card.read(source) if isinstance(source, Path) and source.is_dir() else None
    return card is not None and card.words is not None


def _plan(scorer: Scorer) -> Job:
    task = scorer.task
    assert isinstance(task, OwnTask)
    blank, a, (b,) = task.candidates(0)
    if blank:
        raise InterpError(
            f"{task.items[0].answer[0]!r} starts with a blank token: end the prompt with that blank"
        )

    def rows(numbers: range) -> Iterator[pd.DataFrame]:
        families = {number: task.shifted(number) for number in numbers}
        queries = [replace(s.query, candidates=(a, b)) for each in families.values() for s in each]
        replies = iter(scorer.ask(queries, 1))
        for number, shifted in families.items():
            yield pd.DataFrame(
                {
                    "condition": CLEAN,
                    "example": number,
                    "phase": phase,
                    "shift": each.shift,
                    **{
                        name: round(reply.logprobs.get(token, math.nan), 6)
                        if reply.ending in ("stop", "length")
                        else math.nan
                        for name, token in (("logprob_a", a), ("logprob_b", b))
                    },
                    "ending": reply.ending,
                    "extra_tokens": reply.extra_tokens,
                    "reply": reply.text,
                }
                for phase, (each, reply) in enumerate(zip(shifted, replies, strict=False))
            )

    return Job(
        FillerSweep, [CLEAN], rows, {"candidates": [task.tokenizer.decode([t]) for t in (a, b)]}
    )
