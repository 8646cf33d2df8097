"""What a task and a manifest are told of a local model."""

import json
from collections import Counter
from typing import Any

from interp.common.limits import MAX_MODULUS
from interp.errors import InterpError
from interp.hooks.model.hooked import HookedModel
from interp.kernels.geometry import Geometry
from interp.options.tasks import Subject
from interp.results.manifest import LayerGeometry
from interp.runner.environment import library_versions
from interp.runner.refusals import refusals
from interp.runner.schemes import cache_per_token
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Task

_SMALL_MODEL = 10_000_000


def subject_of(model: HookedModel) -> Subject:
    cfg, layers = model.cfg, model.geometry
    if (chunk := max(x.stride for x in layers) if model.scheme else 0) > MAX_MODULUS:
        if model.press is None:
            raise InterpError(f"a chunk has {chunk} phases, and the limit is {MAX_MODULUS}")
        chunk = 1  # The result says that its phases cannot show this grid.
    stride = min((x.block for x in layers if 1 < x.block <= MAX_MODULUS), default=0)
    is_small = sum(shape.numel() for shape in model.parameter_shapes().values()) <= _SMALL_MODEL
    return Subject(
        cfg.name,
        model.tokenizer,
        cfg.d_vocab,
        card={**cfg.suite, "modulus": stride or 8},
        examples=100 if is_small else 32,
        local_window=max((x.raw_reach or 0 for x in layers if x.compressed), default=0),
        chunk=chunk,
        stride=stride,
        pressed=model.press is not None,
    )


def identity_of(model: HookedModel, weights: str) -> dict[str, Any]:
    config = json.loads(json.dumps(dict(model.cfg.settings), default=str))
    edits = [each.describe() for each in model.interventions] + ["plain hooks"] * model.is_hooked
    return {"model": {"weights": weights, "config": config}, "interventions": tuple(edits)}


def manifest_of(model: HookedModel, task: Task, grid: Geometry | None) -> dict[str, Any]:
    cfg = model.cfg
    environment = {"device": str(model.device), "weights": cfg.weights, "kernels": cfg.kernels}
    environment |= library_versions("kvpress") if model.press else {}
    return {
        "boundaries": _boundaries(grid, task),
        "environment": environment | (library_versions("triton") if model.twins() else {}),
        "queries_per_kv": cfg.n_heads // cfg.n_kv_heads,
        "refusals": refusals(model, task),
        "cache_per_token": cache_per_token(model, task),
        "geometry": tuple(
            LayerGeometry(
                window=x.window,
                stride=x.stride,
                offset=x.offset % (x.stride or 1),
                entries_from=x.entries_from,
            )
            for x in model.geometry
        ),
    }


def finest_grid(model: HookedModel, task: Task) -> Geometry | None:
    """The windows of the smallest stride, if all such layers share them and the phases fit."""
    pooling = [layer for layer in model.geometry if layer.block > 1]
    stride = min((layer.stride for layer in pooling), default=0)
    finest = {(x.window, x.offset % stride) for x in pooling if x.stride == stride}
    if len(finest) != 1 or task.modulus % stride or (model.press and not model.press.is_aligned):
        return None
    window, offset = finest.pop()
    return Geometry(window, stride, offset)


def _boundaries(grid: Geometry | None, task: Task) -> tuple[int, ...]:
    """The phases at which the fact starts on the last token of a window that overlaps no other."""
    if grid is None or grid.window > grid.stride or (lead := _lead(task)) is None:
        return ()
    return tuple(range((-1 - grid.offset - lead) % grid.stride, task.modulus, grid.stride))


def _lead(task: Task) -> int | None:
    """How many tokens after the one whose phase counts the fact starts, if most items agree.

    Where answers have several tokens, the answer is the fact that a boundary splits.
    """
    if not isinstance(task, OwnTask):
        return 0
    if task.shift == "question" or any(item.fact_at is None for item in task.items):
        return None
    prompts = (task.shifter(number).unmoved() for number in range(task.size))
    leads = Counter(x.value.start - x.position for x in prompts if len(x.value) > 1)
    if not leads:
        return 0
    ((lead, count),) = leads.most_common(1)
    return lead if 2 * count > leads.total() else None
