"""From prompts and variants of a model to per-prompt rows."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.experiments.replies import judge_replies
from interp.hooks.model import HookedModel
from interp.hooks.sweep import Variant, sweep
from interp.tasks.prompts import Prompts, Task


def score(
    model: HookedModel, prompts: Prompts, task: Task, conditions: Mapping[str, Variant]
) -> pd.DataFrame:
    """A row for each prompt under each condition."""
    tokens, count = torch.from_numpy(prompts.tokens), len(conditions)
    outcomes = sweep(model, tokens, list(conditions.values()), partial(_read, prompts))
    if not outcomes.isfinite().all():
        raise InterpError(f"{model.cfg.name} gave logits that are not finite: check its weights")
    predicted, logprob, logit_diff = outcomes.flatten(0, 1).numpy().T
    gold = np.tile(prompts.gold, count)
    predicted = predicted.astype(np.int64)
    correct = predicted == gold
    if task.reply_tokens > 1 and model.tokenizer is not None:
        pairs = zip(conditions.values(), predicted.reshape(count, -1), strict=True)
        judged = [judge_replies(model, prompts, *pair, task.reply_tokens) for pair in pairs]
        correct = np.concatenate(judged)
    columns = {
        "condition": np.repeat(list(conditions), len(prompts)),
        "example": np.tile(prompts.example, count),
        "phase": np.tile(prompts.position % task.modulus, count),
        "position": np.tile(prompts.position, count),
        "gold": gold,
        "predicted": predicted,
        "correct": correct.astype(np.int64),
        "logprob": logprob.round(6),
        "logit_diff": logit_diff.round(6),
    }
    return pd.DataFrame(columns)


def _read(prompts: Prompts, logits: Float[Tensor, "variant batch vocab"]) -> Tensor:
    """[variant, batch, 3]: the top token, log P(gold), and gold's lead over its best rival."""

    def of(tokens: np.ndarray) -> Tensor:
        return logits.take_along_dim(torch.from_numpy(tokens).to(logits.device)[None], dim=2)

    gold = of(prompts.gold[:, None])[..., 0]
    outcomes = (
        logits.argmax(dim=2),
        gold - logits.logsumexp(dim=2),
        gold - of(prompts.rivals).amax(2),
    )
    return torch.stack([outcome.cpu().double() for outcome in outcomes], dim=2)
