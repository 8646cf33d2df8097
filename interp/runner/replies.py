"""A local model's replies, in words."""

from collections.abc import Callable, Sequence
from itertools import groupby, takewhile

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from interp.hooks.model import HookedModel
from interp.hooks.sweep import Variant
from interp.tasks.prompts import Prompts
from interp.tasks.queries import Ending, Query, Reply, after_thinking

_PADDING = 64


def judge_replies(
    model: HookedModel, prompts: Prompts, variant: Variant, first_tokens: np.ndarray, limit: int
) -> np.ndarray:
    """Whether each reply, white space aside, starts with the answer.

    Only if a first token leaves that open is more generated.
    """
    answers = [model.to_string([gold]).strip() for gold in prompts.gold]
    replies = [model.to_string([token]).lstrip() for token in first_tokens]
    pairs = zip(answers, replies, strict=True)
    if any(answer.startswith(reply) and answer != reply for answer, reply in pairs):
        # The whole batch, since a variant may hold values for each of its rows.
        with model.intervene(*variant):
            generated = model.generate(torch.from_numpy(prompts.tokens), limit)
        replies = [model.to_string(row[-limit:]).lstrip() for row in generated]
    return np.array(
        [reply.startswith(answer) for answer, reply in zip(answers, replies, strict=True)]
    )


def reply_to(
    model: HookedModel, queries: Sequence[Query], max_tokens: int, batch: Callable[[int], int]
) -> list[Reply]:
    """As a server would, but with the probability of every candidate of a one-token reply."""

    def group_of(number: int) -> int:
        # A layerwise pass is dear, so for one token, prompts of about one length share it.
        padded = model.cfg.layerwise and max_tokens == 1
        return len(queries[number].tokens) // (_PADDING if padded else 1)

    replies: dict[int, Reply] = {}
    for _, alike in groupby(sorted(range(len(queries)), key=group_of), key=group_of):
        group = list(alike)
        size = batch(max(len(queries[number].tokens) for number in group))
        for at in range(0, len(group), size):
            some = group[at : at + size]
            found = _replies(model, [queries[number] for number in some], max_tokens)
            replies.update(zip(some, found, strict=True))
    return [replies[number] for number in range(len(queries))]


def _replies(model: HookedModel, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
    assert model.tokenizer is not None
    rows, stops = [torch.tensor(query.tokens) for query in queries], model.tokenizer.stops
    tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    logprobs: list[dict[int, float]] = [{} for _ in queries]
    if max_tokens == 1:
        mask = tokens >= 0 if tokens.min() < 0 else None
        steps = model(tokens, mask, last=1).log_softmax(dim=2).cpu()
        for found, query, step in zip(logprobs, queries, steps[:, 0], strict=True):
            found.update({token: float(step[token]) for token in query.candidates})
        generated = steps.argmax(dim=2)
    else:
        room = min(max_tokens, model.cfg.n_ctx + 1 - tokens.shape[1])
        generated = model.generate(tokens, room, stop=stops)[:, tokens.shape[1] :]
    replies = []
    for query, row, found in zip(queries, generated.tolist(), logprobs, strict=True):
        said = list(takewhile(lambda token: token not in stops, row))
        ending: Ending = "length" if said == row else "stop"
        reply = Reply(model.to_string(said), ending, found, query.messages is not None)
        replies.append(after_thinking(reply))
    return replies
