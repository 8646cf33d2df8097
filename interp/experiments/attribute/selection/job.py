"""Whether an indexer keeps the needle, and what overruling it does."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.errors import InterpError
from interp.experiments.attribute.options import FORCED_QUERIES, Method
from interp.experiments.attribute.repairs.job import other_records
from interp.experiments.attribute.selection.result import (
    FORCED,
    KEEP_ALL,
    TOKENS,
    SelectionEffects,
    column,
)
from interp.hooks.edits.chunkkv import ChunkKV
from interp.hooks.edits.selection import ForceBlocks, KeepAll, SetBudget, indexer_layers
from interp.hooks.engine.observe import last
from interp.hooks.engine.variants import Variant
from interp.hooks.model.sites import indexer_site
from interp.kernels.geometry import Geometry
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.tasks.prompts import Prompts, require_facts


def overrule_selection(evaluator: LocalEvaluator, options: Method) -> Job:
    require_facts(evaluator.task)
    model, layers = evaluator.model, indexer_layers(evaluator.model)
    scheme, queries = model.scheme, options.last or (None if model.scheme else FORCED_QUERIES)
    if scheme is not None and not scheme.per_query:
        options.refuse(["last"], f"has no part under {type(scheme).__name__}, which chooses once")
    budgets: dict[str, Variant] = {KEEP_ALL: [KeepAll()]}
    budgets |= {f"budget {blocks}": [SetBudget(blocks)] for blocks in options.budgets or ()}

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            geometry = model.geometry[layers[0]].moved(int(prompts.offset[0]))
            if scheme is None:
                needle = np.column_stack([prompts.key, prompts.value_position])
                moved = (
                    other_records(prompts, evaluator.task.modulus, geometry.window) - prompts.key
                )
            else:
                needle = _whole_fact(prompts)
                moved = _to_other_chunks(needle, geometry, _choice_ends(evaluator, prompts))
            aims = (needle, True), (needle + moved[:, None], True), (needle, False)
            forced = {
                name: [ForceBlocks(positions.tolist(), keep=keep, last=queries)]
                for name, (positions, keep) in zip(FORCED, aims, strict=True)
            }
            table = evaluator.score(prompts, {CLEAN: (), **forced, **budgets})
            # The clean rows come first.
            yield table.join(pd.DataFrame(_ranks(evaluator, layers, prompts)))

    geometry, length = model.geometry[layers[0]], evaluator.task.length
    blocks = max(model.geometry[i].entries_after(length) for i in layers)
    about = {"layers": layers, "budget": geometry.topk, "blocks": blocks}
    if scheme is not None:
        tokens, question = evaluator.task.first_prompt()
        cut = scheme.cut_in(len(tokens), question)
        blocks = -(-(length if scheme.per_query else cut) // geometry.stride)
        about |= {"budget": geometry.budget(cut), "blocks": blocks, "scheme": True}
        for blocks in options.budgets or ():
            scheme.require_choice(replace(geometry, topk=blocks, ratio=0), cut)
    conditions, passes = [CLEAN, *FORCED, *budgets], 1 if scheme else 2 + len(budgets)
    return evaluator.job(SelectionEffects, conditions, rows, {"last": queries}, passes, about=about)


def _last_of_value(prompts: Prompts) -> np.ndarray:
    return np.where(prompts.value[:, 1] > 0, prompts.value[:, 1] - 1, prompts.value_position)


def _whole_fact(prompts: Prompts) -> np.ndarray:
    """[prompt, token]: from the key to the value's last token, which pads the shorter ones."""
    key, end = prompts.key[:, None], _last_of_value(prompts)[:, None]
    return np.minimum(key + np.arange(max(0, (end - key).max()) + 1), end)


def _choice_ends(evaluator: LocalEvaluator, prompts: Prompts) -> int:
    """From this token on, a scheme's chunks are read anyway."""
    model, length = evaluator.model, prompts.tokens.shape[1]
    if isinstance(model.scheme, ChunkKV):
        return min(length, model.cut_in(length, evaluator.how(prompts))) - model.scheme.window
    return length


def _to_other_chunks(needle: np.ndarray, geometry: Geometry, end: int) -> np.ndarray:
    """The shortest move by whole chunks that leaves the needle's, back if there is room.

    It avoids the first chunk and those from token ``end`` on, which tend to be kept anyway.
    """
    first, final = geometry.entries_after(needle[:, 0]), geometry.entries_after(needle[:, -1])
    count, chunks = final - first + 1, geometry.entries_after(end)
    back = np.minimum(first, chunks) - count
    start = np.where(back >= 1, back, final + 1)
    if (start + count > chunks).any():
        raise InterpError(
            "a prompt has no other chunks to force in as a control: give longer prompts, or a "
            "smaller chunk or window"
        )
    return np.asarray((start - first) * geometry.stride)


def _ranks(evaluator: LocalEvaluator, layers: list[int], prompts: Prompts) -> dict[str, Tensor]:
    """At the final position, for the best block that holds a token; NaN if none has closed.

    Blocks that tie share the mean of their ranks. Under a scheme the value's token is its last,
    and where heads choose, the best head counts, as the answer's last token is predicted.
    """
    sites = [
        indexer_site(layer, name) for layer in layers for name in ("index_scores", "selection")
    ]
    model, columns = evaluator.model, {}
    given = prompts.answers.shape[2] - 1 if model.scheme else 0
    seen = evaluator.observe(prompts, sites, last(1), given)
    value = _last_of_value(prompts) if model.scheme else prompts.value_position
    for layer in layers:
        # [batch, head or 1, ...]
        scores, chosen = (
            x[:, -1].cpu().reshape(len(x), x.shape[2:-1].numel(), x.shape[-1])
            for x in (seen[indexer_site(layer, name)] for name in ("index_scores", "selection"))
        )
        holds = model.geometry[layer].moved(int(prompts.offset[0])).holds
        for token, at in zip(TOKENS, (prompts.key, value), strict=True):
            position = torch.from_numpy(at)[:, None, None]
            among = holds(torch.arange(scores.shape[2]), position)
            own = torch.nn.functional.pad(scores.where(among, -torch.inf), (0, 1), value=-torch.inf)
            best = own.amax(dim=2, keepdim=True)
            rank = ((scores > best).sum(dim=2) + (scores >= best).sum(dim=2) + 1) / 2
            kept = (holds(chosen, position) & (chosen >= 0)).any(dim=(1, 2))
            closed = among.any(dim=(1, 2))
            for name, x in (("rank", rank.amin(dim=1)), ("kept", kept)):
                columns[column(token, name, layer)] = x.double().where(closed, torch.nan)
    return columns
