"""A user's own prompts at every phase."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import call_of, spelled
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.audit.options import AuditOptions
from interp.experiments.audit.result import TOUCHED, Audit
from interp.readers.items import Item
from interp.results.base import CLEAN
from interp.results.presses import dropped_nothing
from interp.runner.evaluator import Evaluator
from interp.runner.job import Job
from interp.runner.loop import run
from interp.tasks.matching import Match, choice_verdict, first_wrong, is_settled, tidy, verdict
from interp.tasks.own import OwnTask
from interp.tasks.queries import EMPTY, MOVED, Query, Reply
from interp.tasks.shifting import Shifted
from interp.tasks.templated import with_turns
from interp.tasks.tokenizer import Tokenizer

# A longer answer gets a whole reply, since one that stops at its first wrong token says little.
_SHORT = 4


@takes(AuditOptions)
def audit_documents(options: AuditOptions) -> Audit:
    """Shift each prompt of a file through all phases, and see whether its answer survives."""
    gates = options.fail_above is not None, options.fail_loss_above is not None
    job = partial(_job, options.match, options.max_tokens, options.dense, *gates)
    result = run(options.parsed(), job)
    if isinstance(result, Audit):
        result.limit, result.loss_limit = options.fail_above, options.fail_loss_above
        result.inconclusive = options.inconclusive
    if options.question is not None:
        options.save_items()
    return result


def _job(
    match: Match | None,
    max_tokens: int | None,
    baseline: bool,
    on_gap: bool,
    on_loss: bool,
    evaluator: Evaluator,
) -> Job:
    """``on_gap`` and ``on_loss`` say what is gated."""
    task = evaluator.task
    assert isinstance(task, OwnTask)
    answers = (answer for item in task.items for answer in item.answer)
    # No token is shorter than a byte, and few are shorter than two.
    usual = 8 + max((len(answer.encode()) // 2 for answer in answers), default=24)

    def limit() -> int:
        return max_tokens or (max(64, usual) if evaluator.chats else usual)

    dense: list[float] = []
    model: Any = getattr(evaluator, "model", None)
    baseline = baseline or on_loss
    if baseline and not (model and model.interventions):
        option = spelled("fail_loss_above") if on_loss else spelled("dense", True)
        raise InterpError(
            f"{option} sets a local model under {spelled('interventions')} against itself "
            f"without them; for two models, use {call_of('compare')}"
        )
    if model is not None and model.scheme is not None:
        from interp.runner import schemes  # Only now, since a server needs no torch.

        dense = schemes.out_of_reach(model, task, limit(), TOUCHED * (on_gap or on_loss))
        if on_gap:
            schemes.require_phases_of_press(model, task, "modulus" in evaluator.spec.suite)

    def dense_replies(queries: Sequence[Query]) -> list[Reply]:
        """Under a moving grid, an item has one prompt for all its phases."""
        keys = [(query.group, *query.tokens) for query in queries]
        distinct = {key: replace(x, offset=0) for key, x in zip(keys, queries, strict=True)}
        with model.bare(wholly=True):
            found = dict(zip(distinct, evaluator.ask([*distinct.values()], limit()), strict=True))
        return [found[key] for key in keys]

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for number in examples if evaluator.chats else ():  # A server may insist on its template.
            with_turns(task.items[number], task.tokenizer, chat=True)
        shifted = {number: _at_every_phase(evaluator, task, number) for number in examples}
        drafts = {number: {} if max_tokens else _draft(task, number, match) for number in examples}
        queries = [replace(s.query, **drafts[n]) for n, each in shifted.items() for s in each]
        unedited = iter(dense_replies(queries) if baseline else ())
        replies = iter(evaluator.ask(queries, limit()))
        for number, each in shifted.items():
            own = [next(replies) for _ in each]
            table = pd.DataFrame(
                {
                    "condition": CLEAN,
                    "example": number,
                    "phase": range(task.modulus),
                    "position": [s.position for s in each],
                    "shift": [s.shift for s in each],
                    "correct": _verdicts(task.items[number], own, match),
                    "ending": [reply.ending for reply in own],
                    "extra_tokens": [reply.extra_tokens for reply in own],
                    "reply": [reply.text for reply in own],
                }
            )
            if dense:
                item, count = task.items[number], dense[number]
                table["touched"] = [
                    int(_outlasts(count, reply, item, match, task.tokenizer)) for reply in own
                ]
            if any(repeated := [reply.again is not None for reply in own]):
                again = _verdicts(task.items[number], [r.again or r for r in own], match)
                table["correct_again"] = np.where(repeated, again, np.nan)
            if baseline:
                theirs = [next(unedited) for _ in each]
                table["correct_dense"] = _verdicts(task.items[number], theirs, match)
            table = evaluator.with_backends(table, own)
            if "cache_kept" in table and not model.press.is_custom:
                table["touched"] *= ~dropped_nothing(table)
            offset = np.array([s.query.offset for s in each])
            value = np.array([(s.value.start, s.value.stop) for s in each])
            tokens = [each[0].query.tokens[at] for at in each[0].value]
            is_answer = tidy(task.tokenizer.decode(tokens)) in map(tidy, task.items[number].answer)
            wrong = np.array([first_wrong(reply, tokens, task.tokenizer) for reply in own])
            yield evaluator.with_grid(
                table, offset, value, np.array(is_answer * len(tokens)), wrong
            )

    return replace(evaluator, scores=None).job(
        Audit,
        [CLEAN],
        rows,
        {"match": match, "max_tokens": max_tokens} | ({"dense": True} if baseline else {}),
        1 + baseline / len(evaluator.offsets),
        about={"copies": _copies(task.items)},
        reply_tokens=limit(),
    )


def _draft(task: OwnTask, number: int, match: Match | None) -> dict[str, Any]:
    """A short answer that must come first is checked as ``measure`` checks it, in one pass."""
    item = task.items[number]
    if task.is_chat or item.is_lettered or item.anywhere or match not in (None, "prefix"):
        return {}
    try:
        blank, (answer, *_), _ = task.candidates(number)
    except InterpError:  # It has none, or none that this model can spell.
        return {}
    if len(draft := blank + answer) > _SHORT:
        return {}
    return {"draft": draft, "settled_by": partial(is_settled, item.answer)}


def _copies(items: Sequence[Item]) -> list[int]:
    """The items whose prompt an earlier one has. They are no further evidence."""
    first: dict[str, int] = {}
    return [n for n, item in enumerate(items) if first.setdefault(repr(item.turns), n) != n]


def _at_every_phase(evaluator: Evaluator, task: OwnTask, number: int) -> list[Shifted]:
    moved = [
        replace(each, query=replace(each.query, offset=offset))
        for each in task.shifted(number)
        for offset in evaluator.offsets
    ]
    return sorted(moved, key=lambda each: (each.position + each.query.offset) % task.modulus)


def _outlasts(
    dense: float, reply: Reply, item: Item, match: Match | None, words: Tokenizer
) -> bool:
    """Whether the verdict was still open after the reply's first ``dense`` tokens."""
    if reply.before:
        dense = max(0, dense - len(words.encode(reply.before, special=False)))
    if dense in (0, math.inf):
        return dense == 0
    start = words.decode(words.encode(reply.text, special=False)[: int(dense)])
    is_whole = reply.ending == "stop" or not item.answer
    if is_whole and re.findall(r"\w", start) == re.findall(r"\w", reply.text):
        return False
    if not item.answer:
        return True
    (early,) = _verdicts(item, [replace(reply, text=start, ending="length")], match)
    return not (early == 1 or (early == 0 and _match(item, reply, match) in ("prefix", "exact")))


def _match(item: Item, reply: Reply, match: Match | None) -> Match:
    return match or ("substring" if reply.chat or item.anywhere else "prefix")


def _verdicts(item: Item, replies: Sequence[Reply], match: Match | None) -> list[float]:
    """With no answer to expect, a reply is right if it is the item's commonest one."""
    if item.is_lettered and match in (None, "prefix", "substring"):
        return [choice_verdict(reply, item) for reply in replies]
    if item.answer:
        return [verdict(reply, item.answer, _match(item, reply, match)) for reply in replies]
    # Declining is behaviour too. A reply that ran out before its first word is none.
    said = [
        None
        if r.ending in (MOVED, EMPTY) or (r.ending == "length" and not r.text)
        else tidy(r.text)
        for r in replies
    ]
    counts = Counter(text for text in said if text is not None)
    # A tie goes by the alphabet: by order, it would always favour the first phase.
    usual = max(sorted(counts), key=counts.__getitem__, default=None)
    return [math.nan if text is None else float(text == usual) for text in said]
