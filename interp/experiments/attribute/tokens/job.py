"""Each head's attention and share of the logit, by the role of the token that they come from."""

from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Head, HeadLayout
from interp.experiments.attribute.tokens.result import ROLES, ROUTES, TokenShares
from interp.hooks.analyses.linear import linearised, require_additive
from interp.hooks.analyses.sources import Sources, token_sources
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.scoring import by_head, component_rows, target_of
from interp.tasks.prompts import Prompts, require_facts


def token_shares(evaluator: LocalEvaluator, layout: HeadLayout) -> Job:
    model, against_rival = evaluator.model, evaluator.scoring.metric == "logit-diff"
    require_additive(model)
    require_facts(evaluator.task)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            tokens, roles = torch.from_numpy(prompts.tokens), _roles(prompts)
            how = evaluator.how(prompts)
            linear = linearised(model, tokens, target_of(prompts, against_rival), how)
            parts = {CLEAN: {"value": linear.logit}}
            for layer, sources in token_sources(model, tokens, linear, how).items():
                columns = _by_role(sources, roles, layout)
                for head in range(layout.per_layer):
                    parts[str(Head(layer, head))] = {
                        name: x[:, head] for name, x in columns.items()
                    }
            yield component_rows(prompts, evaluator.task, parts)

    settings = {"unit": layout.unit, "target": "logit difference" if against_rival else "logit"}
    return evaluator.job(TokenShares, [CLEAN, *map(str, layout.all())], rows, settings, passes=2)


def _roles(prompts: Prompts) -> Tensor:
    """[batch, token]: an index into ``ROLES``."""
    roles, rows = torch.full(prompts.tokens.shape, ROLES.index("other")), range(len(prompts))
    for role, at in (("query", -1), ("key", prompts.key), ("value", prompts.value_position)):
        roles[rows, at] = ROLES.index(role)
    return roles


def _by_role(sources: Sources, roles: Tensor, layout: HeadLayout) -> dict[str, Tensor]:
    """A KV head has the sum of its query heads' shares, and the mean of their attention."""
    group = layout.n_heads // layout.per_layer
    columns = {"value": sources.share, "attention_sink": sources.sink / group}
    for route in ROUTES:
        for kind, scale in (("share", 1), ("attention", group)):
            for number, role in enumerate(ROLES):
                x = getattr(sources, f"{route}_{kind}") * (roles == number)[:, None]
                columns[f"{kind}_{route}_{role}"] = x.sum(dim=-1) / scale
    return {name: by_head(x, layout) for name, x in columns.items()}
