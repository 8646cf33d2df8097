"""Attribution patching: a linear estimate of patching each head, from one backward pass."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.common.heads import HeadLayout
from interp.experiments.attribute.donors.job import Donors
from interp.experiments.attribute.gradient.result import Estimates
from interp.experiments.attribute.options import Method
from interp.hooks.edits.interventions import PatchHead
from interp.hooks.engine.observe import final_logits, last
from interp.hooks.model.sites import FINAL_SITES, z_site
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.scoring import by_head, outcomes
from interp.tasks.prompts import Prompts


def gradient_estimates(evaluator: LocalEvaluator, layout: HeadLayout, options: Method) -> Job:
    """True patching goes beside the estimates: through the sweep engine it costs about one pass."""
    model, donors = evaluator.model, Donors(evaluator, options)
    sites = [z_site(layer) for layer in model.heads.layers]

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            donated = evaluator.observe(donors.of(prompts), sites, last(1))
            estimates = by_head(estimate(evaluator, prompts, donated), layout)
            variants = {
                str(head): [
                    PatchHead(*head, z=donated[z_site(head.layer)], last=1, unit=layout.unit)
                ]
                for head in layout.all()
            }
            table = evaluator.score(prompts, {CLEAN: (), **variants})
            with_clean = torch.cat([torch.zeros(len(prompts)), estimates.flatten(1).T.flatten()])
            yield table.assign(estimate=with_clean.double().numpy().round(6))

    settings = {"sites": ["attn.hook_z"], "at": "final", "unit": layout.unit, **donors.describe()}
    settings["estimated"] = evaluator.scoring.metric
    passes = 2 + evaluator.passes([head.layer for head in layout.all()], 1)
    return evaluator.job(Estimates, [CLEAN, *map(str, layout.all())], rows, settings, passes)


@torch.enable_grad()
def estimate(
    evaluator: LocalEvaluator, prompts: Prompts, donated: dict[str, Tensor]
) -> Float[Tensor, "batch layer head"]:
    """The metric's gradient at each query head's final output, times the donor's difference.

    The final norm's scale is held fixed. The norm cancels any small change along the answer's own
    direction, so the exact gradient hides the very heads that supply a confident answer.
    """
    model, metric, own = evaluator.model, evaluator.scoring.metric, dict[str, Tensor]()

    def mark(z: Tensor, hook: HookPoint) -> Tensor:
        return own.setdefault(str(hook.name), z if z.requires_grad else z.requires_grad_())

    scale = [site for site in model.site_axes if site == FINAL_SITES[0]]
    hooks = [(list(donated), mark), (scale, lambda x, hook: x.detach())]
    logits = final_logits(model, torch.from_numpy(prompts.tokens), hooks, evaluator.how(prompts))
    value = outcomes(prompts, logits[None])[0, :, 1 if metric == "logprob" else 2]
    gradients = torch.autograd.grad(value.sum(), list(own.values()))
    changes = [
        (gradient[:, -1].float() * (donated[site][:, -1] - z.detach()[:, -1])).sum(dim=-1).cpu()
        for (site, z), gradient in zip(own.items(), gradients, strict=True)
    ]
    return torch.stack(changes, dim=1)
