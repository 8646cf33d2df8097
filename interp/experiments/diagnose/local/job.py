"""Which experiments and remedies fit a local model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from interp.common.heads import Head, Slot, parse_heads
from interp.experiments.ablate.job import knockout_job
from interp.experiments.ablate.options import AblateOptions, Knockouts
from interp.experiments.ablate.slots.job import has_groups
from interp.experiments.attribute.job import attribute_job
from interp.experiments.attribute.options import AttributeOptions, Method
from interp.experiments.compare.each.job import each_job, label_of
from interp.experiments.compare.options import CompareOptions
from interp.experiments.diagnose.cause import costly_layers
from interp.experiments.diagnose.remedies import (
    AHEAD,
    AVERAGE,
    BUDGET,
    GRIDS,
    READS,
    cheapest_good,
    copies_to_average,
)
from interp.experiments.diagnose.steps import Steps
from interp.experiments.measure.job import measure_job
from interp.hooks.analyses.parts import site_of
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.chunkkv import ChunkKV
from interp.hooks.edits.grid import ExtraGrids, grid_layers
from interp.hooks.edits.press import Press, copied
from interp.hooks.edits.quest import Quest
from interp.hooks.edits.schemes import Scheme
from interp.hooks.edits.selection import SetBudget
from interp.hooks.model.hooked import HookedModel
from interp.options.command_line import NoCommand, call_text
from interp.options.values import Output
from interp.results.manifest import Manifest, Step
from interp.runner.interventions import as_intervention
from interp.runner.opening import opened
from interp.tasks.copies import CopyTask

# Of a text, by default; and of the layers whose heads are knocked out one by one.
_MOST_COPIES, _MOST_LAYERS = 200, 2
# ``ahead`` should be a little above a value's length. These are tried where that is not known.
_REACHES = (8, 16)


class _Candidate(NamedTuple):
    kind: str
    label: str
    intervention: Intervention


@contextmanager
def loaded(steps: Steps) -> Iterator[int | None]:
    """Load the model for all steps, and give the number of examples, if it is not the usual one.

    What is in force on the model becomes an option, so that a remedy can take a scheme's place.
    """
    options = steps.options
    output = Output(progress=options.progress, dry_run=options.dry_run)
    evaluator: Any
    with opened(options.setup(), output, [partial(measure_job, 1, None)]) as evaluator:
        is_long = isinstance(evaluator.task, CopyTask) and evaluator.examples > _MOST_COPIES
    steps.model = model = evaluator.model
    if model.interventions:
        given = (*model.interventions, *options.interventions)
        steps.options = options.model_copy(update={"interventions": given})
    with model.bare(wholly=True):
        yield options.examples or (_MOST_COPIES if is_long else None)


def explain_and_mend(steps: Steps) -> None:
    model, active = steps.model, [*map(as_intervention, steps.options.interventions)]
    manifest = steps.done["profile"].manifest
    with model.intervene(*active):
        scheme, geometry = model.scheme, model.geometry
    length = manifest.identity.task["length"]
    budget = max(
        (x.topk for x in geometry if x.topk and x.topk < x.entries_after(length)), default=0
    )
    pools, candidates = any(x.compressed for x in geometry), list[_Candidate]()
    if pools or not (scheme or budget):
        _knock_out(steps, pools)
    if (scheme or budget) and not isinstance(scheme, Press):
        steps.attempt(
            "selection", AttributeOptions, _attribute, method="selection", **steps.choosing
        )
    if scheme is not None:
        candidates += _other_schemes(scheme, manifest)
    elif budget:
        candidates.append(_Candidate(READS, f"SetBudget({2 * budget})", SetBudget(2 * budget)))
    if pools and model.takes_extra_grids:
        layers = steps.done.get("layers")
        needed = layers.needed_layers() if layers and costly_layers(layers) else []
        candidates += _extra_grids(model, needed)
    _mend(steps, candidates, active, scheme)


def _knock_out(steps: Steps, pools: bool) -> None:
    """Each layer; then the heads of those that matter, or the channels of a layer's only head."""
    model, asked = steps.model, steps.choosing
    sites = (site_of(Head(layer), "compressed") for layer in model.heads.layers)
    reads = "compressed" if pools and any(x in model.site_axes for x in sites) else None
    layers = steps.attempt("layers", AblateOptions, _ablate, heads="layers", reads=reads, **asked)
    if layers is None or not (costly := [parse_heads(x)[0].layer for x in costly_layers(layers)]):
        return
    if pools and model.cfg.n_kv_heads == 1:
        writers = (model.geometry[x].entries_from for x in costly)
        owners = (
            own if other is None else other for own, other in zip(costly, writers, strict=True)
        )
        for slot in (Slot(layer) for layer in owners if layer in _finest(model)):
            if has_groups(model, slot):
                own = {"heads": str(slot), "random_groups": 0}
                steps.attempt("channels", AblateOptions, _ablate, **own, **asked)
                return
    heads = [str(head) for head in model.heads.all() if head.layer in costly[:_MOST_LAYERS]]
    steps.attempt("heads", AblateOptions, _ablate, heads=heads, reads=reads, **asked)


def _finest(model: HookedModel) -> list[int]:
    """The layers that cut their own windows at the smallest stride above 1."""
    if not any(x.block > 1 for x in model.geometry):
        return []
    blocks = {layer: model.geometry[layer].block for layer in grid_layers(model)}
    return [layer for layer in blocks if blocks[layer] == min(blocks.values())]


def _extra_grids(model: HookedModel, needed: Sequence[str]) -> Iterator[_Candidate]:
    """In all layers too, since a knockout at the final position misses one that works earlier."""
    if not (finest := _finest(model)):
        return
    stride, some = model.geometry[finest[0]].block, [f"L{x}" for x in finest if f"L{x}" in needed]
    fits = [k for k in range(2, stride + 1) if not stride % k]
    places = [some[0] if len(some) == 1 else some] * (0 < len(some) < len(finest))
    for k in sorted({fits[0], fits[(len(fits) - 1) // 2], fits[-1]}):
        for grids in (ExtraGrids(k, where) for where in (*places, None)):
            yield _Candidate(GRIDS, label_of(grids), grids)


def _other_schemes(scheme: Scheme, manifest: Manifest) -> Iterator[_Candidate]:
    def changed(kind: str, name: str, value: float) -> _Candidate:
        own: Any = scheme
        return _Candidate(kind, f"{name}={value}", replace(own, **{name: value}))

    if isinstance(scheme, ChunkKV):
        value = manifest.identity.task.get("value_tokens")
        for reach in (value + 2,) if value else _REACHES:
            yield changed(AHEAD, "ahead", scheme.ahead + reach)
        if scheme.keep:
            yield changed(BUDGET, "keep", 2 * scheme.keep)
        elif scheme.ratio:
            yield changed(BUDGET, "ratio", _milder(scheme.ratio))
    elif isinstance(scheme, Quest):
        yield changed(READS, "keep", 2 * scheme.keep)
    elif isinstance(scheme, Press) and (ratio := getattr(scheme.press, "compression_ratio", None)):
        with suppress(AttributeError):  # Some presses derive theirs from other settings.
            press = copied(scheme.press)
            press.compression_ratio = milder = _milder(ratio)
            yield _Candidate(BUDGET, f"compression_ratio={milder}", replace(scheme, press=press))


def _milder(ratio: float) -> float:
    """Twice as much is kept, or if that is nearly all, half as much is dropped."""
    return round(max(2 * ratio - 1, ratio / 2), 4)


def _mend(
    steps: Steps, candidates: list[_Candidate], active: list[Intervention], scheme: Scheme | None
) -> None:
    """Choose one candidate of each kind, and report those on other examples."""

    def compare(name: Step, rows: Sequence[_Candidate], **own: Any) -> Any:
        each: list[Any] = [_written(x.intervention) for x in rows]
        if scheme is not None:  # The first row is then the dense model.
            others = (scheme, *(x.intervention for x in rows))
            each = [[_written(new if x is scheme else x) for x in active] for new in others]
            own["interventions"] = None
        return steps.attempt(name, CompareOptions, _compare, each=each or None, **own)

    kinds = [x.kind for x in candidates]
    if rivals := [x for x in candidates if kinds.count(x.kind) > 1]:
        trial = compare("trial", rivals, **steps.choosing)
        best = [] if trial is None else cheapest_good(trial, [x.kind for x in rivals])
        candidates = [*(rivals[i] for i in best), *(x for x in candidates if x not in rivals)]
    copies = None if scheme else copies_to_average(steps.done["profile"])
    if (candidates or copies) and compare("remedies", candidates, average=copies, **steps.testing):
        for kind, label, intervention in candidates:
            call = _written(intervention)
            steps.tried.append(
                {"kind": kind, "label": label, "call": call if isinstance(call, str) else None}
            )
        if copies:
            steps.tried.append({"kind": AVERAGE, "label": f"average {copies}", "call": None})


def _written(intervention: Intervention) -> Intervention | str:
    """Its shortest text, if a command can take it."""
    try:
        call_text(intervention)
    except NoCommand:
        return intervention
    return label_of(intervention)


def _ablate(options: AblateOptions, evaluator: Any) -> Any:
    return knockout_job(options.part(Knockouts), evaluator)


def _attribute(options: AttributeOptions, evaluator: Any) -> Any:
    return attribute_job(options.part(Method), evaluator)


def _compare(options: CompareOptions, evaluator: Any) -> Any:
    return each_job(options.each, options.average, evaluator)
