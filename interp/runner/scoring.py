"""From logits to per-prompt rows."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.common.heads import HeadLayout
from interp.errors import InterpError
from interp.hooks.model.hooked import HookedModel
from interp.tasks.prompts import Prompts, Task


def plain_rows(
    model: HookedModel,
    prompts: Prompts,
    task: Task,
    conditions: list[str],
    read: Tensor,
    column: str = "",
) -> pd.DataFrame:
    """``read`` has the five ``answer_outcomes``, and then any ``column``."""
    if not read.isfinite().all():
        raise InterpError(f"{model.cfg.name} gave logits that are not finite: check its weights")
    predicted, logprob, logit_diff, correct, _, *more = read.flatten(0, 1).numpy().T
    gold, predicted = np.tile(prompts.gold, len(conditions)), predicted.astype(np.int64)
    columns = {
        **_keys(prompts, task, conditions),
        "gold": gold,
        "predicted": predicted,
        "correct": correct.astype(np.int64),
        "logprob": logprob.round(6),
        "logit_diff": logit_diff.round(6),
    }
    if column:
        columns[column] = more[0].round(6)
    return pd.DataFrame(columns)


def outcomes(prompts: Prompts, logits: Float[Tensor, "variant batch vocab"]) -> Tensor:
    """[variant, batch, 3]: the top token, log P(gold), and gold's lead over its best rival."""

    def of(tokens: np.ndarray) -> Tensor:
        return logits.take_along_dim(torch.from_numpy(tokens).to(logits.device)[None], dim=2)

    gold = of(prompts.gold[:, None])[..., 0]
    if prompts.rivals.size:
        rival = of(prompts.rivals).amax(dim=2)
    else:
        first, second = logits.topk(2, dim=2).values.unbind(dim=2)
        rival = second.where(gold == first, first)
    three = (logits.argmax(dim=2), gold - logits.logsumexp(dim=2), gold - rival)
    return torch.stack([outcome.cpu().double() for outcome in three], dim=2)


def target_of(prompts: Prompts, against_rival: bool) -> Callable[[Tensor], Tensor]:
    """From final logits [batch, vocab] to the answer's, or to its lead over the best rival."""
    if against_rival:
        return lambda logits: outcomes(prompts, logits[None])[0, :, 2].float()
    return lambda logits: logits[range(len(prompts)), prompts.gold]


def answer_outcomes(
    prompts: Prompts, answer: np.ndarray, logits: Float[Tensor, "variant batch token vocab"]
) -> Tensor:
    """[variant, batch, 5]: ``outcomes``, but with the log-probability of the whole answer; whether
    greedy decoding would give all of it; and if not, the first token that it would get wrong."""
    found, wanted = outcomes(prompts, logits[:, :, 0]), torch.from_numpy(answer).to(logits.device)
    steps = logits.take_along_dim(wanted.clamp(min=0)[None, ..., None], dim=3)[..., 0]
    logprob = (steps - logits.logsumexp(dim=3)).where(wanted >= 0, 0).sum(dim=2)
    wrong = ((logits.argmax(dim=3) != wanted) & (wanted >= 0)).cpu()
    found[..., 1] = logprob.cpu()
    judged = torch.stack([~wrong.any(dim=2), wrong.byte().argmax(dim=2)], dim=2)
    return torch.cat([found, judged], dim=2)


def with_margin(
    prompts: Prompts, answer: np.ndarray, logits: Float[Tensor, "variant batch token vocab"]
) -> Tensor:
    """``answer_outcomes``, and the top token's least lead over the next, up to the first wrong one.
    Logits that move apart by less leave those outcomes as they are."""
    found, (first, second) = (
        answer_outcomes(prompts, answer, logits),
        logits.topk(2).values.unbind(3),
    )
    last = found[..., 4].where(found[..., 3] == 0, torch.from_numpy((answer >= 0).sum(axis=1) - 1))
    is_read = torch.arange(answer.shape[1]) <= last[..., None]
    margin = (first - second).cpu().where(is_read, torch.inf).amin(dim=2, keepdim=True)
    return torch.cat([found, margin], dim=2)


def best_answer(reads: list[Tensor]) -> Tensor:
    """The ``answer_outcomes`` of several answers, of which any will do."""
    best = reads[0].clone()
    best[..., 1:4:2] = torch.stack(reads).amax(dim=0)[..., 1:4:2]
    best[..., 5:] = torch.stack(reads).amin(dim=0)[..., 5:]  # A margin; a metric is alike in all.
    return best


def component_rows(
    prompts: Prompts, task: Task, parts: Mapping[str, Mapping[str, Tensor]]
) -> pd.DataFrame:
    """A row for each prompt and part. A column that a part does not have is left empty."""
    empty = torch.full((len(prompts),), torch.nan)
    columns = {
        column: torch.cat([part.get(column, empty).cpu().double() for part in parts.values()])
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
        "phase": np.tile(prompts.phase(task.modulus), count),
        "position": np.tile(prompts.position, count),
    }
