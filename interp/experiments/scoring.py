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
from interp.heads import HeadLayout
from interp.hooks.model import HookedModel
from interp.hooks.sweep import Variant, sweep
from interp.tasks.prompts import Prompts, Task


def score(
    model: HookedModel, prompts: Prompts, task: Task, conditions: Mapping[str, Variant]
) -> pd.DataFrame:
    """A row for each prompt under each condition."""
    tokens, count = torch.from_numpy(prompts.tokens), len(conditions)
    read = sweep(model, tokens, list(conditions.values()), partial(outcomes, prompts))
    if not read.isfinite().all():
        raise InterpError(f"{model.cfg.name} gave logits that are not finite: check its weights")
    predicted, logprob, logit_diff = read.flatten(0, 1).numpy().T
    gold = np.tile(prompts.gold, count)
    predicted = predicted.astype(np.int64)
    correct = predicted == gold
    if task.reply_tokens > 1 and model.tokenizer is not None:
        pairs = zip(conditions.values(), predicted.reshape(count, -1), strict=True)
        judged = [judge_replies(model, prompts, *pair, task.reply_tokens) for pair in pairs]
        correct = np.concatenate(judged)
    columns = {
        **_keys(prompts, task, list(conditions)),
        "gold": gold,
        "predicted": predicted,
        "correct": correct.astype(np.int64),
        "logprob": logprob.round(6),
        "logit_diff": logit_diff.round(6),
    }
    return pd.DataFrame(columns)


def outcomes(prompts: Prompts, logits: Float[Tensor, "variant batch vocab"]) -> Tensor:
    """[variant, batch, 3]: the top token, log P(gold), and gold's lead over its best rival."""

    def of(tokens: np.ndarray) -> Tensor:
        return logits.take_along_dim(torch.from_numpy(tokens).to(logits.device)[None], dim=2)

    gold = of(prompts.gold[:, None])[..., 0]
    three = (
        logits.argmax(dim=2),
        gold - logits.logsumexp(dim=2),
        gold - of(prompts.rivals).amax(2),
    )
    return torch.stack([outcome.cpu().double() for outcome in three], dim=2)


def component_rows(
    prompts: Prompts, task: Task, parts: Mapping[str, Mapping[str, Tensor]]
) -> pd.DataFrame:
    """A row for each prompt and part. A column that a part does not have is left empty."""
    empty = torch.full((len(prompts),), torch.nan)
    columns = {
        column: torch.cat([part.get(column, empty).double() for part in parts.values()])
        for column in dict.fromkeys(column for part in parts.values() for column in part)
    }
    rounded = {name: x.numpy().round(6) for name, x in columns.items()}
    return pd.DataFrame({**_keys(prompts, task, list(parts)), **rounded})


def by_head(x: Float[Tensor, "... query_head"], layout: HeadLayout) -> Float[Tensor, "... head"]:
    """Add up the query heads that one head number stands for."""
    return x.unflatten(-1, (layout.per_layer, -1)).sum(dim=-1)


def _keys(prompts: Prompts, task: Task, conditions: list[str]) -> dict[str, np.ndarray]:
    count = len(conditions)
    return {
        "condition": np.repeat(conditions, len(prompts)),
        "example": np.tile(prompts.example, count),
        "phase": np.tile(prompts.position % task.modulus, count),
        "position": np.tile(prompts.position, count),
    }
