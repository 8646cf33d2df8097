"""What the gates prefer, measured on prompts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.common.advice import spelled
from interp.common.heads import Head
from interp.common.options import takes
from interp.common.progress import partway
from interp.errors import InterpError
from interp.experiments.ablate.job import knockout_job
from interp.experiments.ablate.options import Knockouts
from interp.experiments.gates.options import GatesOptions
from interp.experiments.gates.result import KNOCKOUTS, Gates, GateSpec, channel_rows
from interp.hooks.analyses.needs import require_sites
from interp.hooks.edits.gates import Gate, gates_of
from interp.hooks.model.hooked import HookedModel
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.tasks.prompts import Prompts


@takes(GatesOptions)
def analyse_gates(options: GatesOptions) -> Gates:
    """Each gate's slot preferences, and whether they are fixed or follow the content."""
    parts = {KNOCKOUTS: _knockout_job} if options.knockouts else {}
    return run(options.parsed(), gates_job, **parts)


def _filling(evaluator: LocalEvaluator) -> list[Gate]:
    """A window that never fills in these prompts shows no preference."""
    gates = [g for g in gates_of(evaluator.model) if full_windows(g, evaluator.task.length)]
    require_sites(evaluator.model, "gates")
    if not gates:
        raise InterpError(
            f"no window fills in {evaluator.task.length} tokens: raise {spelled('length')}"
        )
    return gates


def _knockout_job(evaluator: LocalEvaluator) -> Job:
    layers = dict.fromkeys(gate.layer for gate in _filling(evaluator))
    heads = (
        str(Head(layer, head)) for layer in layers for head in range(evaluator.model.cfg.n_kv_heads)
    )
    return knockout_job(Knockouts(heads=tuple(heads), unit="kv"), evaluator)


def gates_job(evaluator: LocalEvaluator) -> Job:
    evaluator = replace(evaluator, scores=None)
    gates = _filling(evaluator)
    specs = {
        gate: [
            GateSpec(layer=gate.layer, head=head, branch=gate.branch, **_shape(gate))
            for head in range(evaluator.model.cfg.n_kv_heads)
        ]
        for gate in gates
    }

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        shards: dict[int, list[dict[Gate, tuple]]] = {}
        done = 0
        for prompts in evaluator.batches(examples, watched=True):
            for start, sums in gate_sums(evaluator, gates, prompts).items():
                shards.setdefault(start, []).append(sums)
            done += len(prompts)
            partway(done / evaluator.task.modulus)
        for start, gate in product(shards, gates):
            totals: list[Any] = [
                sum(x) for x in zip(*(b[gate] for b in shards[start]), strict=True)
            ]
            windows, effective, weights = totals
            for head, spec in enumerate(specs[gate]):
                yield channel_rows(spec, start, windows, effective[head], weights[:, head])

    flat = [spec for each in specs.values() for spec in each]
    settings = {"gates": [spec.model_dump() for spec in flat]}
    biases = any(_nearest_site(evaluator.model, gate) == gate.site("gate_bias") for gate in gates)
    about = {"biases_only": True} if biases else {}
    return evaluator.job(Gates, [spec.name for spec in flat], rows, settings, about=about)


def _nearest_site(model: HookedModel, gate: Gate) -> str:
    """That of its weights, or else of what they are a softmax of."""
    sites = map(gate.site, ("gate", "gate_logits", "gate_bias"))
    return next(site for site in sites if site in model.site_axes)


def _shape(gate: Gate) -> dict[str, int]:
    geometry = gate.geometry
    offset = geometry.offset % geometry.stride
    return {"window": geometry.window, "stride": geometry.stride, "offset": offset}


def full_windows(gate: Gate, length: int) -> range:
    geometry = gate.geometry
    return range(geometry.entries_after(geometry.window - 1), geometry.entries_after(length))


def gate_sums(
    evaluator: LocalEvaluator, gates: list[Gate], prompts: Prompts
) -> dict[int, dict[Gate, tuple]]:
    """For each shard's first example, over the full windows that hold more than filler: their
    number, and the sums of their effective slots [head, channel] and of their weights
    [slot, head, channel]."""
    by_site = {_nearest_site(evaluator.model, gate): gate for gate in gates}
    starts = torch.from_numpy(prompts.example // evaluator.shard_size * evaluator.shard_size)
    sums: dict[int, dict[Gate, tuple]] = {start: {} for start in starts.tolist()}
    content = torch.from_numpy(np.pad(~prompts.filler, [(0, 0), (1, 0)]).cumsum(axis=1))

    def add_up(weights: Tensor, hook: HookPoint) -> None:
        gate = by_site[str(hook.name)]
        full = full_windows(gate, prompts.tokens.shape[1])
        if hook.name == gate.site("gate_bias"):
            weights = weights.expand(len(prompts), full.stop, *weights.shape)
        if hook.name != gate.site("gate"):
            weights = weights.float().softmax(dim=2)
        entries = torch.tensor(full, dtype=torch.long)
        ends = gate.geometry.block_start(entries + 1)
        counted = content[:, ends] > content[:, ends - gate.geometry.window]
        for start, of_shard in sums.items():
            own = counted & (starts == start)[:, None]
            kept = weights[:, full.start :][own.to(weights.device)]
            effective = torch.special.entr(kept).sum(dim=1).exp()
            totals = (x.sum(dim=0).cpu().double().numpy() for x in (effective, kept))
            of_shard[gate] = len(kept), *totals

    hooks, how = [(by_site, add_up)], evaluator.how(prompts)
    evaluator.model.run_with_hooks(prompts.tokens, fwd_hooks=hooks, last=1, how=how)
    return sums
