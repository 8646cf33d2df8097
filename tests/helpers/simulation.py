"""Outcomes with a known truth."""

import numpy as np
import pandas as pd
from scipy import stats

from interp.experiments.audit.result import Audit
from interp.results.manifest import Identity, LayerGeometry, Manifest


def simulate(accuracy, examples, seed=0, spread=1.0):
    """Hits [example, phase] with these accuracies; some examples are harder at every phase."""
    rng = np.random.default_rng(seed)
    latent = spread * rng.normal(size=(examples, 1)) + rng.normal(size=(examples, len(accuracy)))
    return (latent < stats.norm.ppf(accuracy) * np.hypot(1, spread)).astype(float)


def gate(correct, limit=0.1, about=None, stride=0, unlocated=0, haystacks=(), **columns):
    """An audit with these outcomes [item, phase]."""
    items, modulus = correct.shape
    example, phase = np.divmod(np.arange(correct.size), modulus)
    rows = {"condition": "clean", "example": example, "phase": phase, "position": 40 + phase}
    rows |= {"correct": correct.ravel(), "reply": "", "ending": "refused", **columns}
    task = {"name": "own", "modulus": modulus, "length": 64, "answers": True}
    task |= {"unlocated": unlocated}
    manifest = Manifest(
        identity=Identity(
            experiment="audit", model={}, task=task, conditions=["clean"], shard_size=1
        ),
        examples=items,
        model_name="simulated",
        item_names=[f"item {number}" for number in range(items)],
        haystacks=haystacks,
        about=about or {},
        geometry=[LayerGeometry(window=stride, stride=stride)],
    )
    audit = Audit(manifest, pd.DataFrame(rows))
    audit.limit = limit
    return audit
