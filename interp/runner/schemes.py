"""Whether a task can show anything under a scheme, and what a reader should know of that."""

import numpy as np
import torch

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.hooks.model import HookedModel
from interp.hooks.observe import last, observing
from interp.hooks.passes import alone
from interp.hooks.sites import layer_of
from interp.kernels.indexer import times_chosen
from interp.options.shared import Judged
from interp.tasks.prompts import Prompts, Task

_USUAL_REPLY = 16


def scheme_notes(model: HookedModel, task: Task, judged: Judged) -> list[str]:
    """Raises if a prompt leaves the scheme no choice, or if no answer comes after the cut."""
    if (scheme := model.scheme) is None or judged is None:
        return []
    layers = {(layer.topk, layer.ratio): layer for layer in model.geometry if layer.stride}.values()
    every, untouched, whole = list(task.sizes(judged)), 0, 0
    for sizes in every:
        try:
            cut = scheme.cut_in(sizes.prompt, sizes.question)
            for layer in layers:
                scheme.require_choice(layer, cut)
        except InterpError as error:
            raise InterpError(f"{sizes.name}: {error}") from None
        answer = sizes.answer or (1 if judged == "first token" else None)
        untouched += answer is not None and sizes.prompt + answer - 1 <= cut
        read = sizes.prompt if scheme.per_query else cut
        whole += not any(0 < layer.budget(cut) < -(-read // layer.stride) for layer in layers)
    if untouched == len(every):
        if judged == "first token":
            cause, way = "this scores only the answer's first token, which comes", ""
        else:
            cause, way = (
                "the answer comes whole",
                f", or longer answers such as {spelled('task', 'codes')}",
            )
        raise InterpError(
            f"the cut cannot affect the score: {cause} from dense attention; "
            f'use cut="document"{way}'
        )

    notes = []
    if untouched:
        notes.append(f"In {untouched} item(s) the cut cannot affect the answer, which is too short")
    if whole:
        where = "" if whole == len(every) else f" in {whole} item(s)"
        notes.append(
            f"The budget holds every chunk of the unmoved grid, so it drops nothing{where}"
        )
    if sliding := [f"L{i}" for i, layer in enumerate(model.geometry) if layer.local]:
        notes.append(f"Layers with a sliding window are left alone: {', '.join(sliding)}")
    return notes


def share_after_cut(model: HookedModel, task: Task, judged: Judged) -> float:
    """The tokens that each grid has to run for the first example, as a share of its prompt."""
    assert model.scheme is not None
    sizes = next(task.sizes(judged))
    after = max(0, sizes.prompt - model.scheme.cut_in(sizes.prompt, sizes.question))
    return (after + (sizes.answer or _USUAL_REPLY)) / sizes.prompt


def kept_chunks(model: HookedModel, prompt: Prompts) -> np.ndarray:
    """For each chunk of one prompt, the share of layers and heads that keep it for the answer's
    last token."""
    sites = [site for site in model.site_axes if site.endswith("hook_selection")]
    answer = prompt.answers[:, 0, :-1].clip(min=0)
    tokens = torch.from_numpy(np.hstack([prompt.tokens, answer]))
    seen = alone(model, observing(model, tokens, sites, last(1), answer.shape[1]))
    chunks = model.geometry[layer_of(sites[0])].entries_after(tokens.shape[1]) + 1
    chosen = [x[0, -1].reshape(-1, x.shape[-1]).cpu() for x in seen.values()]
    return torch.cat([times_chosen(x, chunks) > 0 for x in chosen]).double().mean(0).numpy()
