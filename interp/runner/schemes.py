"""What a scheme does to a task's prompts, and whether they can show anything under it."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS
from interp.errors import InterpError
from interp.hooks.edits.chunkkv import ChunkKV
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.kernels.indexer import times_chosen
from interp.options.shared import Judged
from interp.tasks.prompts import Sizes, Task

_USUAL_REPLY = 16
_DENSE = 'the answer comes whole from dense attention: use cut="document"'


def dense_tokens(model: HookedModel, sizes: Sizes) -> int:
    """How many of a reply's first tokens come from dense attention."""
    assert model.scheme is not None
    return max(0, model.scheme.cut_in(sizes.prompt, sizes.question) - sizes.prompt + 1)


def drops_nothing(model: HookedModel, sizes: Sizes) -> bool:
    """Whether the budget holds every chunk of the unmoved grid. A press tells only once it ran."""
    if (scheme := model.scheme) is None or model.press:
        return False
    cut = scheme.cut_in(sizes.prompt, sizes.question)
    read = sizes.prompt if scheme.per_query else cut
    return not any(0 < x.budget(cut) < -(-read // x.stride) for x in model.geometry if x.stride)


def keeps_fact(model: HookedModel, sizes: Sizes) -> bool:
    """Whether the fact stands where nothing is ever dropped: in ChunkKV's window, or after it."""
    if not isinstance(scheme := model.scheme, ChunkKV) or sizes.fact is None:
        return False
    return sizes.fact >= scheme.cut_in(sizes.prompt, sizes.question) - scheme.window


def scheme_notes(model: HookedModel, task: Task, judged: Judged) -> list[str]:
    """Raises if a prompt leaves the scheme no choice, or if no answer comes after the cut."""
    if (scheme := model.scheme) is None or judged is None:
        return []
    layers = {(layer.topk, layer.ratio): layer for layer in model.geometry if layer.stride}.values()
    every, untouched, whole, kept = list(task.sizes(judged)), 0, 0, 0
    for sizes in every:
        try:
            cut = scheme.cut_in(sizes.prompt, sizes.question)
            for layer in layers:
                scheme.require_choice(layer, cut)
        except InterpError as error:
            raise InterpError(f"{sizes.name}: {error}") from None
        answer = sizes.answer or (1 if judged == "first token" else math.inf)
        untouched += answer <= dense_tokens(model, sizes)
        whole += drops_nothing(model, sizes)
        kept += keeps_fact(model, sizes)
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
    if kept:
        notes.append(f"In {kept} item(s) the fact stands in the window, which is always kept")
    if unseen := unseen_grid(model, task):
        notes.append(unseen)
    if sliding := [f"L{i}" for i, x in enumerate(model.geometry) if x.local and not x.stride]:
        notes.append(f"Layers with a sliding window are left alone: {', '.join(sliding)}")
    if recurrent := [f"L{i}" for i in model.heads.recurrent]:
        notes.append(
            f"Recurrent layers are left alone, and may hold a fact: {', '.join(recurrent)}"
        )
    return notes


def unseen_grid(model: HookedModel, task: Task) -> str:
    """Says so, if a press has a grid in these prompts whose gap these phases cannot show."""
    if (press := model.press) is None or press.finest >= task.length:
        return ""
    if press.drifts:
        return (
            "The press's grid moves with the prompt's length, so no phase keeps to its boundary: "
            f"judge its mean, as {spelled('fail_loss_above')} does"
        )
    if not task.modulus % press.stride:
        return ""
    way = f"use {spelled('modulus', press.stride)}"
    if press.stride > MAX_MODULUS:
        way = f"the limit is {MAX_MODULUS}"
    return f"{task.modulus} phases cannot show the press's grid of {press.stride} tokens: {way}"


def require_phases_of_press(model: HookedModel, task: Task, modulus_given: bool) -> None:
    """A gate must not pass because it looked at the wrong modulus."""
    if unseen := unseen_grid(model, task):
        raise InterpError(unseen)
    if model.press is not None and model.press.is_custom and not modulus_given:
        raise InterpError(
            f"a press of your own may have a grid that we cannot see: give {spelled('modulus')}, "
            f"a multiple of its chunks' length, or {task.modulus} if it adds no grid"
        )


def out_of_reach(model: HookedModel, task: Task, max_tokens: int, least: float) -> list[float]:
    """For each item, how many of a reply's first tokens the scheme cannot rob of the fact.

    Raises if it can affect no answer, or under the ``least`` share of them.
    """
    counts, causes = list[float](), Counter[str]()
    for sizes in task.sizes("reply"):
        dense, cause = dense_tokens(model, sizes), ""
        if drops_nothing(model, sizes):
            cause = "the budget holds every chunk: keep fewer"
        elif keeps_fact(model, sizes):
            cause = "the fact stands in the window, which is always kept: give a smaller window"
        elif min(sizes.answer or max_tokens, max_tokens) <= dense:
            cause = _DENSE
        counts.append(math.inf if cause else dense)
        causes.update([cause] * bool(cause))
    if causes.total() > round((1 - least) * len(counts), 6) or causes[_DENSE] == len(counts):
        raise InterpError(
            f"the scheme cannot affect the answer of {causes.total()} of {len(counts)} item(s), so "
            f"they can show no gap; {causes.most_common(1)[0][0]}"
        )
    return counts


def share_after_cut(model: HookedModel, task: Task, judged: Judged) -> float:
    """The tokens that each grid has to run for the first example, as a share of its prompt."""
    assert model.scheme is not None
    sizes = next(task.sizes(judged))
    after = max(0, sizes.prompt - model.scheme.cut_in(sizes.prompt, sizes.question))
    return (after + (sizes.answer or _USUAL_REPLY)) / sizes.prompt


def kept_chunks(model: HookedModel, selections: Mapping[str, Tensor], tokens: int) -> np.ndarray:
    """For each chunk of a prompt of so many tokens, the share of layers and heads that keep it."""
    chunks = model.geometry[layer_of(next(iter(selections)))].entries_after(tokens) + 1
    chosen = [x[0, -1].reshape(-1, x.shape[-1]).cpu() for x in selections.values()]
    return torch.cat([times_chosen(x, chunks) > 0 for x in chosen]).double().mean(0).numpy()


def cache_per_token(model: HookedModel, task: Task) -> float:
    """The numbers kept for each token of a prompt. A scheme that evicts keeps a share of them.

    Under a press, each row says what share of this was kept.
    """
    if (scheme := model.scheme) is None or scheme.per_query or model.press:
        return model.cache_per_token
    layers = [x for x in model.geometry if x.local is None and x.entries_from is None]

    def share(sizes: Sizes) -> float:
        cut = min(sizes.prompt, scheme.cut_in(sizes.prompt, sizes.question))
        kept = [min(cut, layer.budget(cut) * layer.stride or cut) for layer in layers]
        return float(1 - (cut - np.mean(kept)) / sizes.prompt)

    return round(model.cache_per_token * float(np.mean([*map(share, task.sizes(None))])), 1)
