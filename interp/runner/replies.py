"""A local model's replies, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile

import numpy as np
import torch
from torch import Tensor

from interp.common.progress import partway
from interp.hooks.edits.grid import on_grid
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.generation import continuing
from interp.hooks.engine.passes import Passes, together
from interp.hooks.engine.sweep import sweeping
from interp.hooks.engine.variants import Variant
from interp.hooks.model.hooked import HookedModel
from interp.runner.budget import Budget
from interp.tasks.matching import starts_with
from interp.tasks.prompts import Prompts, Task
from interp.tasks.queries import Ending, Query, Reply
from interp.tasks.reasoning import marks_of

# The usual spelling gives way only to one that the model is this likely to start, and this many
# times likelier.
_LIKELY, _LIKELIER = 0.05, 4


def judge_replies(
    model: HookedModel,
    prompts: Prompts,
    variant: Variant,
    first_tokens: np.ndarray,
    limit: int,
    how: Pass,
) -> np.ndarray:
    """Whether each reply ``starts_with`` the answer.

    Only if a first token leaves that open is more generated.
    """
    assert model.tokenizer is not None
    answers = [model.to_string([gold]).strip() for gold in prompts.gold]
    texts = [model.to_string([token]).lstrip() for token in first_tokens]
    marks = marks_of(model.tokenizer)
    if any(
        (answer.startswith(text) and answer != text) or marks.starts(text)
        for answer, text in zip(answers, texts, strict=True)
    ):
        # The whole batch, since a variant may hold values for each of its rows.
        with model.intervene(*variant):
            generated = model.generate(torch.from_numpy(prompts.tokens), limit, how=how)
        texts = [model.to_string(row[-limit:]) for row in generated]
    replies = (marks.answer_of(Reply(text, "length")) for text in texts)
    return np.array([*map(starts_with, replies, answers)], bool)


@torch.no_grad()
def reply_to(queries: Sequence[Query], max_tokens: int, budget: Budget, phases: int) -> list[Reply]:
    """As a server would, but with the probability of every candidate."""
    model, replies = budget.model, dict[int, Reply]()

    def shape(batch: Sequence[int]) -> tuple[int, int, int]:
        return len(batch), len(queries[batch[0]].tokens), queries[batch[0]].stem

    for group in budget.sharing(_batches(queries, budget), shape):
        jobs = [_replying(budget, [queries[i] for i in batch], max_tokens) for batch in group]
        with on_grid(model, queries[group[0][0]].offset):
            replies.update(zip(chain(*group), chain(*together(model, jobs)), strict=True))
        partway(len(replies) / phases)
    return [replies[number] for number in range(len(queries))]


def _batches(queries: Sequence[Query], budget: Budget) -> Iterator[list[int]]:
    """The numbers of queries of one stem and shape. Their grids come in turn, to share the dense
    pass."""
    alike: dict[tuple[int, ...], dict[int, list[int]]] = {}
    for number, query in enumerate(queries):
        start, cut = (
            hash(tuple(query.tokens[: query.stem])),
            query.question * bool(budget.model.scheme),
        )
        grids = alike.setdefault((start, query.stem, len(query.tokens), cut, len(query.draft)), {})
        grids.setdefault(query.offset, []).append(number)
    for (_, stem, length, *_), grids in sorted(alike.items()):
        size = budget.batch(length, stem=stem)
        for at in range(0, max(map(len, grids.values())), size):
            yield from filter(None, (numbers[at : at + size] for numbers in grids.values()))


def _replying(budget: Budget, queries: Sequence[Query], max_tokens: int) -> Passes[list[Reply]]:
    """To queries of one shape. A draft goes in with its prompt, as an answer does in a sweep."""
    model, first = budget.model, queries[0]
    assert model.tokenizer is not None
    marks = marks_of(model.tokenizer)
    stops = marks.stops()
    room = max(1, min(max_tokens, model.cfg.n_ctx + 1 - len(first.tokens)))
    draft = len(first.draft) if len(first.draft) < room else 0
    logprobs: list[dict[int, float]] = [{} for _ in queries]

    def greedy(logits: Tensor) -> Tensor:
        if not logprobs[0]:
            steps = logits[:: draft + 1].log_softmax(dim=1).cpu()
            for found, query, step in zip(logprobs, queries, steps, strict=True):
                found |= {x: float(step[x]) for x in (*query.candidates, int(step.argmax()))}
        return logits.argmax(dim=1)

    def reply_of(number: int, chosen: list[int]) -> Reply:
        query, said = queries[number], list(takewhile(lambda token: token not in stops, chosen))
        ending: Ending = "length" if said == chosen else "stop"
        reply = Reply(model.to_string(said), ending, logprobs[number], query.messages is not None)
        reply = replace(reply, left=budget.left)
        return marks.answer_of(reply, opened=marks.opened_by(query.tokens))

    def finished(number: int, chosen: list[int]) -> Reply | None:
        """As soon as it is settled, so that it does not depend on the others in its batch."""
        left = leaves_draft(number, chosen)
        for count in [left] if left else range(draft + 1, len(chosen) + 1):
            reply = reply_of(number, chosen[:count])
            if reply.ending != "length" or count == room or queries[number].settled_by(reply):
                return reply
        return None

    def leaves_draft(number: int, chosen: list[int]) -> int:
        """After how many tokens, if it does. Its later ones follow a token that it did not say."""
        return next((i + 1 for i in range(draft) if chosen[i] != queries[number].draft[i]), 0)

    def are_done(chosen: Tensor) -> bool:
        rows = enumerate(chosen.tolist())
        return draft > 0 and all(leaves_draft(*row) or finished(*row) for row in rows)

    tokens = torch.tensor([[*query.tokens, *query.draft[:draft]] for query in queries])
    how = replace(budget.how, question=first.question, stem=first.stem)
    ids = yield from continuing(model, tokens, room, greedy, stops, how, draft, are_done)
    rows = enumerate(ids[:, len(first.tokens) :].tolist())
    replies = [(finished if draft else reply_of)(*row) for row in rows]
    plain = [replace(x, draft=()) for x, reply in zip(queries, replies, strict=True) if not reply]
    anew = iter((yield from _replying(budget, plain, max_tokens)) if plain else ())
    return [reply or next(anew) for reply in replies]


@torch.no_grad()
def as_the_model_spells(task: Task, budget: Budget) -> Task:
    """Whether a space comes before an answer, where an item leaves that open. Each takes a pass."""
    model, cases = budget.model, task.open_spellings()

    def overrules(number: int) -> Passes[bool]:
        prompt, starts = cases[number]
        logits = yield from sweeping(model, torch.tensor([prompt]), 0, [()], how=budget.how)
        usual, other = logits.flatten().softmax(dim=0)[list(starts)].tolist()
        return other > max(_LIKELY, _LIKELIER * usual)

    found: dict[int, bool] = {}
    with model.bare():
        for group in budget.sharing(cases, lambda number: (1, len(cases[number][0]), 0)):
            found.update(zip(group, together(model, [*map(overrules, group)]), strict=True))
    return task.with_respelt(frozenset(number for number in found if found[number]))
