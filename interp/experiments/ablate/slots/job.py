"""Knocking out groups of channels. Every entry changes, so each knockout takes a pass."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.common.advice import spelled
from interp.common.heads import Slot, name_of
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate.options import Knockouts
from interp.experiments.ablate.slots.groups import in_layer, random_name, size_of
from interp.hooks.analyses.needs import lacks
from interp.hooks.edits.gates import Gate, gates_of
from interp.hooks.edits.interventions import Write
from interp.hooks.engine.observe import last, observe
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.results.base import CLEAN, Result
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator

# By the site of a compressor's entries, each channel's slot: [kv_head, channel].
Division = Mapping[str, np.ndarray]

# Gates are large, so those of a long prompt are read at only so many last positions.
_MOST_POSITIONS = 1024


class _InEveryEntry(Write):
    is_uniform = True


def slots_job(options: Knockouts, evaluator: LocalEvaluator, kind: type[Result]) -> Job:
    model, asked = evaluator.model, options.slots()
    gates = _gates(model, asked)
    means = cache(lambda: _means(evaluator, gates, options.calibration))
    saved = evaluator.saved.identity.settings.get("slots", {}) if evaluator.saved else {}
    if saved.keys() == {gate.site("pooled") for gate in gates}:
        division = {site: np.array(slots) for site, slots in saved.items()}
    elif evaluator.output.dry_run:
        division = {gate.site("pooled"): _even(model, gate) for gate in gates}
    else:
        division = {gate.site("pooled"): _preferred(means()[gate.site("gate")]) for gate in gates}
    groups = _groups(model, asked, division)
    masks = {name_of(group): _masks(group, division) for group in groups}
    for draw in range(options.random_groups):
        shuffled = _shuffled(division, draw)
        masks |= {random_name(name_of(group), draw): _masks(group, shuffled) for group in groups}

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        values = means() if options.mode == "mean" else None
        knockouts = {name: [_InEveryEntry(each, values)] for name, each in masks.items()}
        return evaluator.rows({CLEAN: (), **knockouts}, examples)

    settings = options.model_dump(include={"mode", "calibration", "random_groups"})
    settings |= {"positions": None, "slots": {site: x.tolist() for site, x in division.items()}}
    passes = evaluator.passes([min(map(layer_of, each)) for each in masks.values()], None)
    conditions = [CLEAN, *masks]
    return evaluator.job(
        kind, conditions, rows, settings, passes, options.calibration, forking=passes
    )


def _gates(model: HookedModel, asked: Sequence[Sequence[Slot]]) -> list[Gate]:
    """Those that make the entries of the layers asked for."""
    every = [gate for gate in gates_of(model) if gate.branch != "indexer"]
    if not every:
        raise InterpError(
            f"{model.cfg.name} pools only index keys, so no head reads a group of channels: "
            f"knock out its heads, as with {spelled('heads', 'all')}"
        )
    for site in (gate.site(name) for gate in every for name in ("gate", "pooled")):
        if site not in model.site_axes:
            raise lacks(model, "a group of channels", site)
    if not (gates := _by_channel(model, every)):
        raise InterpError(
            f"{model.cfg.name} has one gate for all of a head's channels, so they form no groups: "
            f"knock out its heads, as with {spelled('heads', 'all')}"
        )
    finest, owners = min(x.geometry.stride for x in gates), sorted({x.layer for x in gates})
    layers: set[int] = set()
    for slot in (slot for group in asked for slot in group):
        if slot.layer is None:
            layers |= {gate.layer for gate in gates if gate.geometry.stride == finest}
        elif slot.layer in owners:
            layers.add(slot.layer)
        else:
            raise InterpError(
                f"{slot}: the layers with a gate for each channel are {', '.join(map(str, owners))}"
            )
    return [gate for gate in gates if gate.layer in layers]


def has_groups(model: HookedModel, layer: Slot) -> bool:
    """Whether this layer has a gate for each channel."""
    try:
        return bool(_gates(model, [[layer]]))
    except InterpError:
        return False


@torch.no_grad()
def _by_channel(model: HookedModel, gates: list[Gate]) -> list[Gate]:
    """One window shows which they are. A model that is too large for that is taken on trust."""
    if not gates or not model.has_weights or model.cfg.layerwise:
        return gates
    tokens = torch.zeros(1, max(gate.geometry.stride for gate in gates), dtype=torch.long)
    with model.bare():
        seen = observe(model, tokens, [gate.site("gate") for gate in gates], last(None))
    return [gate for gate in gates if seen[gate.site("gate")].shape[-1] > 1]


@torch.no_grad()
def _means(evaluator: LocalEvaluator, gates: Sequence[Gate], examples: int) -> dict[str, Tensor]:
    """Of the gates and the entries, [1, 1, ...], over the full windows of calibration examples."""
    sites = [gate.site(name) for gate in gates for name in ("gate", "pooled")]
    widest = max((gate.geometry for gate in gates), key=lambda x: x.window)
    sums: dict[str, Tensor] = {}
    counts, total = dict.fromkeys(sites, 0), examples * evaluator.task.modulus
    with progress_bar("calibrate", total, "prompts", evaluator.output.progress) as bar:
        for group in evaluator.sharing(range(examples), "calibration", watched=True):
            full = min(prompts.tokens.shape[1] for prompts in group) - widest.window + 1
            if full >= widest.stride:
                positions = last(min(full, max(_MOST_POSITIONS, widest.stride)))
                for seen in evaluator.observe_together(group, sites, positions):
                    for site, x in seen.items():
                        sums[site] = sums.get(site, 0) + x.float().sum(dim=(0, 1), keepdim=True)
                        counts[site] += x.shape[0] * x.shape[1]
            bar.update(sum(map(len, group)))
    if not sums:
        raise InterpError(
            f"these prompts are too short to fill windows of {widest.window} tokens: give longer "
            f"ones, or raise {spelled('length')}"
        )
    return {site: x / counts[site] for site, x in sums.items()}


def _preferred(mean_gate: Tensor) -> np.ndarray:
    return mean_gate[0, 0].argmax(dim=0).cpu().numpy()


def _even(model: HookedModel, gate: Gate) -> np.ndarray:
    """A dry run measures no gate, and so counts a group for every slot."""
    window = gate.geometry.window
    return np.tile(np.arange(max(window, model.cfg.d_head)) % window, (model.cfg.n_kv_heads, 1))


def _groups(
    model: HookedModel, asked: Sequence[Sequence[Slot]], division: Division
) -> list[Sequence[Slot]]:
    """A sweep passes over the slots that have under half an even share of the channels."""
    groups: list[Sequence[Slot]] = []
    for group in asked:
        if group[0].slot is not None:
            groups.append(group)
            continue
        for layer in sorted({*map(layer_of, division)}):
            if group[0].layer in (None, layer):
                slots = [Slot(layer, slot) for slot in range(model.geometry[layer].window)]
                least = size_of(slots, division) / len(slots) / 2
                groups += [(slot,) for slot in slots if size_of([slot], division) >= least]
    for slot in (slot for group in groups for slot in group):
        if not size_of([slot], division):
            preferred = ", ".join(map(str, sorted({*in_layer(slot.layer, division)})))
            raise InterpError(f"{slot}: that layer's channels prefer only slots {preferred}")
    return groups


def _masks(group: Sequence[Slot], division: Division) -> dict[str, Tensor]:
    slots = {site: [x.slot for x in group if x.layer == layer_of(site)] for site in division}
    return {
        site: torch.from_numpy(np.isin(division[site], np.array(x)))
        for site, x in slots.items()
        if x
    }


def _shuffled(division: Division, draw: int) -> Division:
    """Within each head of each gate, so that a group gets no credit for lying in a useful head.

    A layer's draws do not depend on which others are asked for.
    """
    layers = {layer: np.random.default_rng([draw, layer]) for layer in map(layer_of, division)}
    return {site: layers[layer_of(site)].permuted(x, axis=1) for site, x in division.items()}
