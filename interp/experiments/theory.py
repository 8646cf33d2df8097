"""Gradient descent on the idealised model, from many random starts."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
import torch

from interp.common.files import PathLike
from interp.models.lab import idealised
from interp.options.shared import ClusterOptions
from interp.options.theory import Setting
from interp.results.manifest import Identity, Manifest
from interp.results.store import collect
from interp.results.theory import Descent, gate_names
from interp.runner.cluster import workers
from interp.runner.environment import library_versions

_RUNS_PER_SHARD = 50
_BATCH = 4
_START_SCALE = 0.01
_SNAPSHOTS = 30


def train_idealised(
    *,
    out: PathLike | None = None,
    progress: bool = True,
    ray: str | bool = False,
    ray_workers: int | None = None,
    **setting: float,
) -> Descent:
    """Train the paper's idealised model many times, and see which phases its heads take.

    Args:
        out: A folder for the rows and the figure. A rerun does only what is missing.
        progress: Show a progress bar on stderr.
        ray: Run on Ray, with ``ray_workers``, as for ``measure_phases``.
        **setting: ``slots``, ``heads``, ``chunks``, ``vocabulary``, ``kappa``, ``gamma``, ``beta``,
            ``steps``, ``rate``, ``runs`` and ``seed``, as for ``python -m interp.theory``.
    """
    chosen = Setting.parse(setting, "")
    identity = Identity(
        experiment=Descent.experiment,
        model=chosen.model_dump(exclude={"runs", "seed"}),
        task={"name": "successor", "modulus": chosen.slots, "seed": chosen.seed},
        conditions=gate_names(chosen.heads),
        shard_size=max(1, min(_RUNS_PER_SHARD, (1 << 20) // (chosen.slots**2 * chosen.vocabulary))),
    )
    manifest = Manifest(
        identity=identity,
        examples=chosen.runs,
        model_name="idealised model",
        environment=library_versions(),
    )
    cluster = {"ray": ray, "ray_workers": ray_workers, "ray_gpus": 0 if ray else None}
    with workers(chosen.model_copy, ClusterOptions.parse(cluster, "")) as pool:
        rows = collect(manifest, partial(pool.map, _descend), out, progress)
    return Descent.gathered(manifest, rows, out)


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
            snapshots[f"step_{step}"] = mean.flatten().double().numpy().round(6)
        losses = idealised.loss(gates, setting)
        (gradient,) = torch.autograd.grad(losses.sum(), c)
        c = (c.detach() - setting.rate * gradient).requires_grad_()
    keys = itertools.product(gate_names(setting.heads), runs, range(setting.slots))
    rows = pd.DataFrame(keys, columns=["condition", "example", "phase"])
    final_loss = losses.detach().double().numpy().round(6)[rows.example - runs.start]
    return rows.assign(loss=final_loss, **snapshots)
