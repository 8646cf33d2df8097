"""A local model's replies, in words."""

from collections.abc import Sequence
from itertools import chain, groupby, takewhile

import numpy as np
import torch
from torch import Tensor

from interp.hooks.engine.generation import continuing
from interp.hooks.engine.passes import Passes, together
from interp.hooks.engine.variants import Variant
from interp.hooks.model.hooked import HookedModel
from interp.runner.budget import Budget
from interp.tasks.matching import starts_with
from interp.tasks.prompts import Prompts
from interp.tasks.queries import Ending, Query, Reply
from interp.tasks.reasoning import marks_of


def judge_replies(
    model: HookedModel, prompts: Prompts, variant: Variant, first_tokens: np.ndarray, limit: int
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
            generated = model.generate(torch.from_numpy(prompts.tokens), limit)
        texts = [model.to_string(row[-limit:]) for row in generated]
    replies = (marks.answer_of(Reply(text, "length")) for text in texts)
    return np.array([*map(starts_with, replies, answers)], bool)


@torch.no_grad()
def reply_to(queries: Sequence[Query], max_tokens: int, budget: Budget) -> list[Reply]:
    """As a server would, but with the probability of every candidate of a one-token reply."""

    def length_of(number: int) -> int:
        return len(queries[number].tokens)

    batches = []
    for length, alike in groupby(sorted(range(len(queries)), key=length_of), key=length_of):
        numbers, size = list(alike), budget.batch(length)
        batches += [numbers[at : at + size] for at in range(0, len(numbers), size)]
    replies: dict[int, Reply] = {}
    for group in budget.sharing(batches, lambda batch: (len(batch), length_of(batch[0]))):
        jobs = [_replying(budget.model, [queries[i] for i in batch], max_tokens) for batch in group]
        replies.update(zip(chain(*group), chain(*together(budget.model, jobs)), strict=True))
    return [replies[number] for number in range(len(queries))]


def _replying(model: HookedModel, queries: Sequence[Query], max_tokens: int) -> Passes[list[Reply]]:
    """To queries of one length."""
    assert model.tokenizer is not None
    tokens, marks = torch.tensor([query.tokens for query in queries]), marks_of(model.tokenizer)
    known = {token for token in model.tokenizer.stops if token is not None}
    stops = {token for token in known if model.tokenizer.decode([token]) not in marks.special}
    logprobs: list[dict[int, float]] = [{} for _ in queries]

    def greedy(logits: Tensor) -> Tensor:
        if max_tokens == 1:
            steps = logits.log_softmax(dim=1).cpu()
            for found, query, step in zip(logprobs, queries, steps, strict=True):
                found.update({token: float(step[token]) for token in query.candidates})
        return logits.argmax(dim=1)

    room = max(1, min(max_tokens, model.cfg.n_ctx + 1 - tokens.shape[1]))
    generated = (yield from continuing(model, tokens, room, greedy, stops))[:, tokens.shape[1] :]
    replies = []
    for query, row, found in zip(queries, generated.tolist(), logprobs, strict=True):
        said = list(takewhile(lambda token: token not in stops, row))
        ending: Ending = "length" if said == row else "stop"
        reply = Reply(model.to_string(said), ending, found, query.messages is not None)
        replies.append(marks.answer_of(reply, opened=marks.opened_by(query.tokens)))
    return replies
