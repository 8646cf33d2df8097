"""Whether an indexer keeps the needle, and what overruling it does."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.experiments.attribute.repairs import other_records
from interp.hooks.model import HookedModel
from interp.hooks.observe import last, observe
from interp.hooks.selection import ForceBlocks, KeepAll, SetBudget, indexer_layers, indexer_site
from interp.hooks.sweep import Variant
from interp.options.attribute import FORCED_QUERIES, AttributeOptions
from interp.results.attribute.selection import FORCED, KEEP_ALL, TOKENS, SelectionEffects, column
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalScorer
from interp.tasks.prompts import Prompts, require_facts


def overrule_selection(scorer: LocalScorer, options: AttributeOptions) -> Job:
    require_facts(scorer.task)
    model, layers = scorer.model, indexer_layers(scorer.model)
    geometry, queries = model.geometry[layers[0]], options.last or FORCED_QUERIES
    budgets: dict[str, Variant] = {KEEP_ALL: [KeepAll()]}
    budgets |= {f"budget {blocks}": [SetBudget(blocks)] for blocks in options.budgets or ()}

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in scorer.batches(examples):
            needle = np.column_stack([prompts.position, prompts.value_position])
            moved = other_records(prompts, scorer.task.modulus, geometry.window) - prompts.position
            aims = (needle, True), (needle + moved[:, None], True), (needle, False)
            forced = {
                name: [ForceBlocks(positions.tolist(), keep=keep, last=queries)]
                for name, (positions, keep) in zip(FORCED, aims, strict=True)
            }
            table = scorer.score(prompts, {CLEAN: (), **forced, **budgets})
            # The clean rows come first.
            yield table.join(pd.DataFrame(_ranks(model, layers, prompts)))

    about = {
        "layers": layers,
        "budget": geometry.topk,
        "blocks": max(model.geometry[i].entries_after(scorer.task.length) for i in layers),
    }
    conditions = [CLEAN, *FORCED, *budgets]
    return Job(SelectionEffects, conditions, rows, {"last": queries}, 2 + len(budgets), about=about)


def _ranks(model: HookedModel, layers: list[int], prompts: Prompts) -> dict[str, Tensor]:
    """At the final position, for the best block that holds a token; NaN if none has closed.

    Blocks that tie share the mean of their ranks.
    """
    sites = [
        indexer_site(layer, name) for layer in layers for name in ("index_scores", "selection")
    ]
    seen, columns = observe(model, torch.from_numpy(prompts.tokens), sites, last(1)), {}
    for layer in layers:
        scores, chosen = (
            seen[indexer_site(layer, name)][:, -1].cpu() for name in ("index_scores", "selection")
        )
        holds = model.geometry[layer].holds
        for token, at in zip(TOKENS, (prompts.position, prompts.value_position), strict=True):
            position = torch.from_numpy(at)[:, None]
            among = holds(torch.arange(scores.shape[1]), position)
            own = torch.nn.functional.pad(scores.where(among, -torch.inf), (0, 1), value=-torch.inf)
            best = own.amax(dim=1, keepdim=True)
            rank = ((scores > best).sum(dim=1) + (scores >= best).sum(dim=1) + 1) / 2
            kept = (holds(chosen, position) & (chosen >= 0)).any(dim=1)
            for name, x in (("rank", rank), ("kept", kept)):
                columns[column(token, name, layer)] = x.double().where(among.any(dim=1), torch.nan)
    return columns
