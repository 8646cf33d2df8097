"""Activation patching at any site."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Head, HeadLayout
from interp.errors import InterpError, nearest
from interp.experiments.attribute.donors.job import Donors, counterparts
from interp.experiments.attribute.options import Method, Role
from interp.experiments.attribute.patch.result import Patching
from interp.hooks.edits.interventions import Write
from interp.hooks.edits.writing import along
from interp.hooks.engine.observe import last
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.tasks.prompts import Prompts, require_facts

# A site, and for one head of it, the axis of heads and that head's part of it.
Target = tuple[str, tuple[int, slice] | None]


def patch_sites(evaluator: LocalEvaluator, layout: HeadLayout, options: Method) -> Job:
    model, donors, names = (
        evaluator.model,
        Donors(evaluator, options),
        options.sites or ("attn.hook_z",),
    )
    sites = _resolve(model, names)
    per_token = all("pos" in model.axes(site) for site in sites)
    at = options.at or ("final" if per_token else "needle")
    if at == "final" and not per_token:
        raise InterpError("a site of entries has no final position: patch it at needle or all")
    if at not in ("final", "all"):
        require_facts(evaluator.task)
    targets, reach = _targets(model, layout, sites), 1 if at == "final" else None

    watched = at != "final" or any("key" in model.axes(site) for site in sites)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples, watched=watched):
            values = aligned_values(evaluator, sites, prompts, donors.of(prompts), at == "final")
            masks = {site: role_mask(model, site, values[site], prompts, at) for site in sites}
            variants = {}
            for name, (site, head) in targets.items():
                mask = masks[site] if head is None else masks[site] & _one_head(values[site], *head)
                variants[name] = [Write({site: mask}, values, reach, prompts.tokens.shape[1])]
            yield evaluator.score(prompts, {CLEAN: (), **variants})

    settings = {"sites": list(names), "at": at, "unit": layout.unit, **donors.describe()}
    layers = [layer_of(site) if site.startswith("blocks.") else 0 for site, _ in targets.values()]
    passes = 1 + evaluator.passes(layers, reach)
    return evaluator.job(Patching, [CLEAN, *targets], rows, settings, passes)


def aligned_values(
    evaluator: LocalEvaluator,
    sites: Sequence[str],
    prompts: Prompts,
    donors: Prompts,
    final_only: bool,
) -> dict[str, Tensor]:
    """The donors' activations, moved to where the same roles stand in ``prompts``.

    Entries move so that the first one that holds the key is in the same place.
    """
    model = evaluator.model
    final_only = final_only and not any("key" in model.axes(site) for site in sites)
    seen = evaluator.observe(donors, sites, last(1 if final_only else None))
    tokens = torch.from_numpy(counterparts(prompts, donors))
    for site, x in seen.items():
        axes = model.axes(site)
        entries = torch.zeros(len(prompts), 1, dtype=torch.long)
        if "entry" in axes or site.endswith("hook_selection"):
            first = model.geometry[layer_of(site)].entries_after
            entries = (first(torch.from_numpy(donors.key)) - first(torch.from_numpy(prompts.key)))[
                :, None
            ]
        for dim, axis in enumerate(axes):
            if axis == "entry":
                index = (torch.arange(x.shape[dim]) + entries).clamp(0, max(0, x.shape[dim] - 1))
                x = x.take_along_dim(along(index, x, dim).to(x.device), dim)
            elif axis in ("pos", "key") and not final_only:
                x = x.take_along_dim(along(tokens, x, dim).to(x.device), dim)
        if site.endswith("hook_selection"):
            x = (x - entries[..., None].to(x)).clamp(min=-1).where(x >= 0, -1)
        seen[site] = x
    return seen


def _resolve(model: HookedModel, names: Sequence[str]) -> list[str]:
    sites: list[str] = []
    for name in names:
        found = [site for site in model.site_axes if f".{site}".endswith(f".{name}")]
        if not found:
            raise InterpError(
                f"no site is or ends in {name!r}; nearest: {nearest(name, model.site_axes)}"
            )
        if "batch" not in model.axes(found[0]):
            raise InterpError(f"{name} is a parameter, the same for every prompt: nothing to patch")
        sites += found
    return list(dict.fromkeys(sites))


def _targets(model: HookedModel, layout: HeadLayout, sites: Sequence[str]) -> dict[str, Target]:
    """One for each head of a site that has heads. The name omits what all the sites share."""
    kinds = {site: site.split(".", 2)[2] if site.startswith("blocks.") else "" for site in sites}
    targets: dict[str, Target] = {}
    for site, kind in kinds.items():
        axes, suffix = model.axes(site), f" {kind}" if len(set(kinds.values())) > 1 else ""
        if not kind:
            targets[site] = site, None
        elif "head" in axes:
            for head in (Head(layer_of(site), h) for h in range(layout.per_layer)):
                targets[f"{head}{suffix}"] = site, (axes.index("head"), layout.query_heads(head))
        elif "kv_head" in axes and layout.n_kv_heads > 1:
            for h in range(layout.kv_heads_in(layer_of(site))):
                letter = "H" if layout.unit == "kv" else "KV"
                part = axes.index("kv_head"), slice(h, h + 1)
                targets[f"L{layer_of(site)}{letter}{h}{suffix}"] = site, part
        else:
            targets[f"L{layer_of(site)}{suffix}"] = site, None
    return targets


def role_mask(model: HookedModel, site: str, value: Tensor, prompts: Prompts, at: Role) -> Tensor:
    """A mask of the tokens with this role, or of the entries that hold them."""
    axes, length = model.axes(site), prompts.tokens.shape[1]
    if at == "all":
        return torch.ones([1] * value.ndim, dtype=torch.bool)
    roles = {"key": [prompts.key], "value": [prompts.value_position]}
    roles |= {"needle": roles["key"] + roles["value"], "final": [np.full(len(prompts), length - 1)]}
    positions = torch.from_numpy(np.stack(roles[at]))[..., None]
    if "pos" in axes:
        return along((torch.arange(length) == positions).any(dim=0), value, axes.index("pos"))
    holds = model.geometry[layer_of(site)].holds(torch.arange(value.shape[1]), positions)
    return along(holds.any(dim=0), value, 1)


def _one_head(like: Tensor, dim: int, part: slice) -> Tensor:
    mask = torch.zeros(1, like.shape[dim], dtype=torch.bool)
    mask[:, part] = True
    return along(mask, like, dim)
