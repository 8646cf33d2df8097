"""The filler sweep: does a decoration in front of a prompt change its next token?"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from interp.checkpoints.card import Card
from interp.checkpoints.locate import bundled_models, is_server, locate
from interp.errors import InterpError
from interp.experiments.filler.options import FillerOptions
from interp.experiments.filler.result import FillerSweep
from interp.readers.items import Item, Items, write_items
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.task_scorer import TaskScorer
from interp.tasks import examples
from interp.tasks.own import OwnTask
from interp.tasks.tokenizer import WordTokenizer


@experiment(FillerOptions)
def sweep_filler(options: FillerOptions) -> Experiment[FillerSweep]:
    """P(a) - P(b) for the next token, as filler in front of the prompt grows a token at a time."""
    items = _items(options)

    def finish(result: FillerSweep) -> None:
        if options.folder is not None:
            write_items(items, options.folder)

    with_items = options.model_copy(update={"own": items, "modulus": options.modulus})
    return Experiment(with_items, _job, finish=finish)


def _items(options: FillerOptions) -> Items:
    """One for each family."""
    words = _reads_words(options)
    text, answer, rival = examples.WORDS if words else examples.CODE
    if options.prompt is not None and options.candidates is not None:
        text, answer, rival = options.prompt, *options.candidates
    fields: dict[str, object] = {"document": text}
    if options.chat:
        head, _, last = text.rpartition("\n")
        turns = [{"role": "user", "content": head or "Continue."}]
        if last:
            turns.append({"role": "assistant", "content": last})
        fields = {"messages": turns}
    fields |= {"answer": answer, "rival": rival, "filler_tokens": options.shortest}
    listed = {}
    for family in options.families or (["plain"] if words else "ABCD"):
        item = Item.parse({"id": family, "filler": family, **fields}, "")
        listed[item.filler] = item.model_copy(update={"id": item.filler})
    name = "the example prompt" if options.prompt is None else "the prompt"
    return Items(name=name, items=tuple(listed.values()))


def _reads_words(options: FillerOptions) -> bool:
    model = options.model
    if not options.is_named:
        return isinstance(model.tokenizer, WordTokenizer)
    if is_server(model) and (model := options.tokenizer) is None:
        return options.served_model in bundled_models()
    source = locate(model)
    card = Card.read(source) if isinstance(source, Path) and source.is_dir() else None
    return card is not None and card.words is not None


def _job(options: FillerOptions, scorer: TaskScorer) -> Job:
    task = scorer.task
    assert isinstance(task, OwnTask)
    blank, ((a, *_),), (b,) = task.candidates(0)
    if blank:
        raise InterpError(
            f"{task.items[0].answer[0]!r} starts with a blank token: end the prompt with that blank"
        )

    def rows(numbers: range) -> Iterator[pd.DataFrame]:
        families = {number: task.shifted(number) for number in numbers}
        queries = [replace(s.query, candidates=(a, b)) for each in families.values() for s in each]
        replies = iter(scorer.ask(queries, 1))
        for number, shifted in families.items():
            own = [next(replies) for _ in shifted]
            table = pd.DataFrame(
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
                for phase, (each, reply) in enumerate(zip(shifted, own, strict=True))
            )
            yield scorer.with_backends(table, own)

    settings = {"candidates": [task.tokenizer.decode([t]) for t in (a, b)]}
    return Job(FillerSweep, [CLEAN], rows, settings, scores=None)
