"""Gradient descent on the idealised model, from many random starts."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from interp.common.options import takes
from interp.common.progress import partway
from interp.common.timing import seconds
from interp.experiments.theory.options import TheoryOptions
from interp.experiments.theory.result import Descent, gate_names
from interp.models.lab import idealised
from interp.options.idealised import Setting
from interp.results.manifest import Identity, Manifest
from interp.runner.cost import Cost
from interp.runner.environment import library_versions
from interp.runner.job import Job
from interp.runner.loop import run

_NAME = "idealised model"
_PROBE_STEPS = 10
_RUNS_PER_SHARD = 50
_BATCH = 4
_START_SCALE = 0.01
_SNAPSHOTS = 30


@takes(TheoryOptions)
def train_idealised(options: TheoryOptions) -> Descent:
    """Train the paper's idealised model many times, and see which phases its heads take."""
    return run(options.parsed(), partial(_job, options.part(Setting)))


def _job(setting: Setting, no_model: None) -> Job:
    fitting = (1 << 20) // (setting.slots**2 * setting.vocabulary)
    identity = Identity(
        experiment=Descent.experiment,
        model=setting.model_dump(exclude={"runs", "seed"}),
        task={"name": "successor", "modulus": setting.slots, "seed": setting.seed},
        conditions=tuple(gate_names(setting.heads)),
        shard_size=max(1, min(_RUNS_PER_SHARD, fitting)),
    )
    manifest = Manifest(
        identity=identity, examples=setting.runs, model_name=_NAME, environment=library_versions()
    )
    return Job(
        Descent,
        manifest,
        lambda shards: ((runs, _descend(setting, runs)) for runs in shards),
        partial(_cost, setting),
    )


def _cost(setting: Setting, shards: Sequence[range]) -> Cost:
    runs, probe = sum(map(len, shards)), setting.model_copy(update={"steps": _PROBE_STEPS})
    times = [seconds(partial(_descend, probe, shard)) / len(shard) for shard in shards[:2]]
    prompts = runs * setting.steps * _BATCH
    taken = min(times, default=0) * runs * setting.steps / _PROBE_STEPS
    return Cost(_NAME, prompts, prompts * setting.chunks * setting.slots, seconds=taken)


@torch.enable_grad()
def _descend(setting: Setting, runs: range) -> pd.DataFrame:
    """A row for each gate, run and slot, with its mean weight at some of the steps."""
    generators = [np.random.default_rng([setting.seed, run]) for run in runs]
    shape = (setting.heads, 2, setting.slots, setting.vocabulary + 1)
    start = np.stack([rng.normal(0, _START_SCALE, shape) for rng in generators])
    c = torch.from_numpy(start).float().requires_grad_()
    recorded = set(np.geomspace(1, setting.steps + 1, _SNAPSHOTS).round().astype(int) - 1)
    snapshots = {}
    for step in range(setting.steps + 1):
        draws = torch.from_numpy(
            np.stack([g.random((_BATCH, setting.vocabulary)) for g in generators])
        )
        tokens = draws.topk(setting.chunks * setting.slots).indices.unflatten(
            -1, (setting.chunks, -1)
        )
        gates = idealised.gates(c, tokens, setting)
        if step in recorded:
            mean = gates.detach().mean(dim=(3, 4)).flatten(1, 2).transpose(0, 1)
            snapshots[f"step_{step}"] = mean.flatten().cpu().double().numpy().round(6)
        losses = idealised.loss(gates, setting)
        (gradient,) = torch.autograd.grad(losses.sum(), c)
        c = (c.detach() - setting.rate * gradient).requires_grad_()
        partway(len(runs) * step / (setting.steps + 1))
    keys = itertools.product(gate_names(setting.heads), runs, range(setting.slots))
    rows = pd.DataFrame(keys, columns=["condition", "example", "phase"])
    final_loss = losses.detach().cpu().double().numpy().round(6)[rows.example - runs.start]
    return rows.assign(loss=final_loss, **snapshots)
