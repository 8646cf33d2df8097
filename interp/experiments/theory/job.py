"""Gradient descent on the idealised model, from many random starts."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from interp.common.timing import seconds
from interp.experiments.theory.options import TheoryOptions
from interp.experiments.theory.result import Descent, gate_names
from interp.models.lab import idealised
from interp.options.idealised import Setting
from interp.results.manifest import Identity, Manifest
from interp.runner.cost import Cost
from interp.runner.environment import library_versions
from interp.runner.job import Job, Scorer
from interp.runner.launch import Experiment, experiment

_NAME = "idealised model"
_PROBE_STEPS = 10
_RUNS_PER_SHARD = 50
_BATCH = 4
_START_SCALE = 0.01
_SNAPSHOTS = 30


@experiment(TheoryOptions)
def train_idealised(options: TheoryOptions) -> Experiment[Descent]:
    """Train the paper's idealised model many times, and see which phases its heads take."""
    return Experiment(options, _job, scorer=_IdealisedScorer)


def _job(setting: Setting, scorer: Scorer) -> Job:
    def rows(runs: range) -> Iterator[pd.DataFrame]:
        yield _descend(setting, runs)

    return Job(Descent, gate_names(setting.heads), rows)


@dataclass
class _IdealisedScorer(Scorer):
    setting: Setting

    def manifest(self, job: Job) -> Manifest:
        setting = self.setting
        fitting = (1 << 20) // (setting.slots**2 * setting.vocabulary)
        identity = Identity(
            experiment=Descent.experiment,
            model=setting.model_dump(include=Setting.model_fields.keys() - {"runs", "seed"}),
            task={"name": "successor", "modulus": setting.slots, "seed": setting.seed},
            conditions=tuple(job.conditions),
            shard_size=max(1, min(_RUNS_PER_SHARD, fitting)),
        )
        return Manifest(
            identity=identity,
            examples=setting.runs,
            model_name=_NAME,
            environment=library_versions(),
        )

    def cost(self, job: Job, shards: Sequence[range]) -> Cost:
        setting, runs = self.setting, sum(map(len, shards))
        probe = setting.model_copy(update={"steps": _PROBE_STEPS})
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
    keys = itertools.product(gate_names(setting.heads), runs, range(setting.slots))
    rows = pd.DataFrame(keys, columns=["condition", "example", "phase"])
    final_loss = losses.detach().cpu().double().numpy().round(6)[rows.example - runs.start]
    return rows.assign(loss=final_loss, **snapshots)
