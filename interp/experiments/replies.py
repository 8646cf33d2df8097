"""Judging a generated reply: it is right if, white space aside, it starts with the answer."""

import numpy as np
import torch

from interp.hooks.model import HookedModel
from interp.hooks.sweep import Variant
from interp.tasks.prompts import Prompts


def judge_replies(
    model: HookedModel, prompts: Prompts, variant: Variant, first_tokens: np.ndarray, limit: int
) -> np.ndarray:
    """Whether each prompt's reply is right. Only if a first token leaves that open is more made."""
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
