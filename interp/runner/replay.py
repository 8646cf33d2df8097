"""What only the model can add to a sample: the chunks that it keeps, and its whole replies."""

from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.edits.grid import on_grid
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.observe import last, observing
from interp.hooks.engine.passes import alone
from interp.hooks.model.hooked import HookedModel
from interp.results.base import CLEAN
from interp.results.manifest import Excerpt, Sample
from interp.runner.sample import text_of
from interp.runner.schemes import kept_chunks
from interp.tasks.prompts import Prompts

# By example and phase.
Excerpts = dict[tuple[int, int], Excerpt]

# Examples after the first are run again only while their tokens stay under this.
_MOST_TOKENS = 1 << 16


@torch.no_grad()
def replayed(sample: Sample, rows: pd.DataFrame, evaluator: Any) -> Sample:
    """``evaluator`` is the local one that made the ``rows``."""
    model, task = evaluator.model, evaluator.task
    excerpts = {(x.example, (x.position + x.offset) % task.modulus): x for x in sample.prompts}
    wanted = {key: x for key, x in excerpts.items() if _chooses(model) or _lacks_reply(x)}
    each = task.length * (1 if evaluator.moves_grid else task.modulus)
    examples = sorted({example for example, _ in wanted})[: max(1, _MOST_TOKENS // each)]
    clean = rows[rows.condition == CLEAN].set_index(["example", "phase"])
    total, shown = len(examples) * task.modulus, evaluator.output.progress
    with progress_bar("for the explorer", total, "prompts", shown) as bar:
        for prompts in evaluator.batches_of(examples) if examples else ():
            excerpts |= _replayed(wanted, prompts, clean, evaluator)
            bar.update(len(prompts))
    return sample.model_copy(update={"prompts": tuple(excerpts.values())})


def _replayed(wanted: Excerpts, prompts: Prompts, clean: pd.DataFrame, evaluator: Any) -> Excerpts:
    """Those that are in this batch."""
    model, modulus = evaluator.model, evaluator.task.modulus
    is_wanted = np.array([key in wanted for key in _keys(prompts, modulus)])
    if not is_wanted.any():
        return {}
    if not evaluator.moves_grid:  # Grids share the dense pass only of a whole batch.
        prompts = prompts[np.flatnonzero(is_wanted)]
    row_of = {key: i for i, key in enumerate(_keys(prompts, modulus)) if key in wanted}
    done, how = {key: wanted[key] for key in row_of}, evaluator.how(prompts)
    with on_grid(model, prompts.offset[0]):
        if _chooses(model):
            kept = _kept(model, prompts, how)
            done = {key: _with_kept(x, kept[row_of[key]], model) for key, x in done.items()}
        if lacking := {key: i for key, i in row_of.items() if _lacks_reply(done[key])}:
            count = prompts.answers.shape[2]
            said = model.generate(torch.from_numpy(prompts.tokens), count, how=how)[:, -count:]
            for key, i in lacking.items():
                reply = _reply(said[i].tolist(), prompts.answers[i], clean.loc[key], model)
                done[key] = done[key].model_copy(update={"reply": reply})
    return done


def _chooses(model: HookedModel) -> bool:
    return model.scheme is not None and model.press is None


def _lacks_reply(excerpt: Excerpt) -> bool:
    return bool(excerpt.answer) and excerpt.reply is None


def _keys(prompts: Prompts, modulus: int) -> list[tuple[int, int]]:
    return [*zip(prompts.example.tolist(), prompts.phase(modulus).tolist(), strict=True)]


def _kept(model: HookedModel, prompts: Prompts, how: Pass) -> np.ndarray:
    """[prompt, chunk], as each answer's last token is predicted."""
    sites = [site for site in model.site_axes if site.endswith("hook_selection")]
    given = prompts.answers[:, 0, :-1].clip(min=0)
    tokens = torch.from_numpy(np.hstack([prompts.tokens, given]))
    seen = alone(model, observing(model, tokens, sites, last(1), given.shape[1], how))
    each = ({site: x[i : i + 1] for site, x in seen.items()} for i in range(len(prompts)))
    return np.stack([kept_chunks(model, own, tokens.shape[1]) for own in each])


def _with_kept(excerpt: Excerpt, kept: np.ndarray, model: HookedModel) -> Excerpt:
    stride = max(layer.stride for layer in model.geometry)
    first, stop = excerpt.start // stride - 1, (excerpt.start + len(excerpt.tokens)) // stride + 3
    near = {x: round(float(kept[x]), 3) for x in range(max(0, first), min(stop, len(kept)))}
    return excerpt.model_copy(update={"kept": near})


def _reply(said: list[int], answers: np.ndarray, row: pd.Series, model: HookedModel) -> str | None:
    """``None`` if it is not the one that the row judged, as rounding may have it at a near tie."""
    assert model.tokenizer is not None
    is_right = bool(((answers == said) | (answers < 0)).all(axis=1).any())
    if (said[0], is_right) != (row.predicted, row.correct):
        return None
    stops = model.tokenizer.stops
    with suppress(InterpError):  # A model may have more logits than its tokenizer has words.
        return text_of([*takewhile(lambda token: token not in stops, said)], model.tokenizer)
    return None
