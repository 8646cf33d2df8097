"""One gate, measured before and after each shift, for the page to draw."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from interp.common.heads import Head
from interp.experiments.gates.job import full_windows, gate_sums
from interp.hooks.edits.gates import Gate, gates_of
from interp.hooks.engine.variants import Variant
from interp.results.manifest import MovedGate
from interp.runner.local import LocalEvaluator
from interp.stats.resampling import Array

_TOKENS = 1024


@torch.no_grad()
def most_moved(evaluator: LocalEvaluator, conditions: Mapping[str, Variant]) -> MovedGate | None:
    """On the start of the first prompts. The first of the ``conditions`` is the clean one."""
    prompts = next(evaluator.batches(range(1), watched=True))
    prompts = prompts[: max(1, _TOKENS // prompts.tokens.shape[1])]
    tokens, filler = prompts.tokens[:, :_TOKENS], prompts.filler[:, :_TOKENS]
    prompts = replace(prompts, tokens=tokens, filler=filler, stem=0 * prompts.stem)
    gates = [gate for gate in gates_of(evaluator.model) if full_windows(gate, tokens.shape[1])]
    sums = []
    for variant in conditions.values() if gates else ():
        with evaluator.model.intervene(*variant):
            sums.append(gate_sums(evaluator, gates, prompts)[0])
    drawn = [
        _largest_group(gate, head, np.stack([x[gate][2][:, head] for x in sums]) / windows)
        for gate in gates
        if (windows := sums[0][gate][0])
        for head in range(evaluator.model.cfg.n_kv_heads)
    ]
    if not drawn:
        return None
    _, name, weights = max(drawn, key=lambda each: each[0])
    return MovedGate(
        name=name, weights=dict(zip(conditions, weights.round(4).tolist(), strict=True))
    )


def _largest_group(gate: Gate, head: int, weights: Array) -> tuple[float, str, Array]:
    """Of weights [condition, slot, channel]: how far it moves, its name and its mean. A mean over
    all channels would hide their slots."""
    favourites = weights[0].argmax(axis=0)
    slot = np.bincount(favourites).argmax()
    own, name = favourites == slot, f"{Head(gate.layer, head)} {gate.branch}"
    if len(own) > 1:
        name += f", the {own.sum()} of {len(own)} channels that prefer slot {slot}"
    mean = weights[:, :, own].mean(axis=2)
    # The finest windows set the phases, so a coarse gate counts for less.
    return np.abs(mean - mean[0]).max(axis=1).sum() / gate.geometry.stride, name, mean
