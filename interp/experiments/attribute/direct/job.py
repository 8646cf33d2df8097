"""Each component's direct contribution to the answer's logit."""

from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Head, HeadLayout
from interp.experiments.attribute.direct.result import EMBEDDING, READS, REMAINDER, Contributions
from interp.hooks.analyses.linear import linearised, require_additive
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import input_site, layer_of
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.scoring import by_head, component_rows, target_of
from interp.tasks.prompts import Prompts


def direct_contributions(evaluator: LocalEvaluator, layout: HeadLayout) -> Job:
    model, against_rival = evaluator.model, evaluator.scoring.metric == "logit-diff"
    require_additive(model)
    conditions = [
        CLEAN,
        EMBEDDING,
        *map(str, layout.all()),
        *_other_writers(model).values(),
        REMAINDER,
    ]

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            parts = _decompose(evaluator, layout, prompts, against_rival)
            yield component_rows(
                prompts, evaluator.task, {name: parts[name] for name in conditions}
            )

    settings = {"unit": layout.unit, "target": "logit difference" if against_rival else "logit"}
    return evaluator.job(Contributions, conditions, rows, settings)


def _decompose(
    evaluator: LocalEvaluator, layout: HeadLayout, prompts: Prompts, against_rival: bool
) -> dict[str, dict[str, Tensor]]:
    model, tokens = evaluator.model, torch.from_numpy(prompts.tokens)
    linear = linearised(model, tokens, target_of(prompts, against_rival), evaluator.how(prompts))
    logit, shares = linear.logit, linear.shares
    parts = {EMBEDDING: {"value": shares[input_site(0)][:, -1].flatten(1).sum(dim=1)}}
    for layer, geometry in enumerate(model.geometry):
        local = shares[f"blocks.{layer}.attn.hook_pattern"][:, :, -1].sum(dim=-1)
        needle = other = torch.zeros_like(local)
        if geometry.compressed:
            entries = shares[f"blocks.{layer}.attn.hook_entry_pattern"][:, :, -1]
            index = torch.arange(entries.shape[-1])
            key, value = (
                torch.from_numpy(at)[:, None] for at in (prompts.key, prompts.value_position)
            )
            holds = (geometry.holds(index, key) | geometry.holds(index, value))[:, None]
            needle, other = (entries * holds).sum(dim=-1), (entries * ~holds).sum(dim=-1)
        reads = dict(zip(READS, (by_head(x, layout) for x in (local, needle, other)), strict=True))
        for head in range(layout.per_layer):
            split = {name: x[:, head] for name, x in reads.items()}
            total = torch.stack([*split.values()]).sum(0)
            parts[str(Head(layer, head))] = {"value": total, **split}
    for site, name in _other_writers(model).items():
        parts[name] = {"value": shares[site][:, -1].sum(dim=-1)}
    explained = sum(part["value"] for part in parts.values())
    return {**parts, CLEAN: {"value": logit}, REMAINDER: {"value": logit - explained}}


def _other_writers(model: HookedModel) -> dict[str, str]:
    """By site, the names of the MLPs and of Engram."""
    kinds = {"hook_mlp_out": "mlp", "engram.hook_value": "engram"}
    found = ((site, kinds.get(site.split(".", 2)[-1])) for site in model.site_axes)
    return {site: f"L{layer_of(site)} {kind}" for site, kind in found if kind}
