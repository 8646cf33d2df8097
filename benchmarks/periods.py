"""How often a period is stated, in simulations with a known truth.

Only the outcomes are simulated. They go through the results and the checks of a real run.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

import interp
from interp.results.base import CLEAN
from interp.results.manifest import Identity, Manifest
from interp.results.measure import Measurement
from interp.runner.controls import with_controls
from interp.tasks import balance

RUNS, EXAMPLES, STRIDE = 100, 100, 4
# From the key's depth (0 to 1), its position, its distance and a run's own angles to accuracy.
Truth = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_ROPE = np.array([1, 0.75, 0.56, 0.42])

SMOOTH: dict[str, Truth] = {
    "Flat": lambda depth, *_: 0.6 + 0 * depth,
    "Tilted": lambda depth, *_: 0.4 + 0.4 * depth,
    "Bowed": lambda depth, *_: 0.8 - 0.4 * np.sin(np.pi * depth),
    "Decaying": lambda depth, *_: 0.4 + 0.4 * np.exp(-3 * depth),
}
RIPPLING: dict[str, Truth] = {
    "One wave in distance": lambda _, __, far, angles: 0.6 + 0.1 * np.sin(0.8 * far + angles[0]),
    "Four waves in distance": lambda _, __, far, angles: (
        0.6 + 0.05 * np.sin(_ROPE * far[..., None] + angles).sum(axis=-1)
    ),
}


def square(_: np.ndarray, position: np.ndarray, *__: np.ndarray) -> np.ndarray:
    return np.where(position % STRIDE < STRIDE // 2, 0.7, 0.5)


def outcomes(accuracy: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each example is up to 15 points easier or harder than the others."""
    return rng.random(accuracy.shape) < accuracy + rng.uniform(-0.15, 0.15, (len(accuracy), 1))


def measurement(correct: np.ndarray, position: np.ndarray, **task: object) -> Measurement:
    examples, modulus = correct.shape
    columns = {"example": np.arange(correct.size) // modulus, "phase": position.ravel() % modulus}
    columns |= {"position": position.ravel(), "correct": correct.ravel().astype(int)}
    task |= {"name": "simulated", "modulus": modulus}
    identity = Identity(experiment="measure", model={}, task=task, conditions=[CLEAN], shard_size=1)
    manifest = Manifest(identity=identity, examples=examples, model_name="simulated")
    return Measurement(manifest, pd.DataFrame({"condition": CLEAN, **columns}))


def needles(truth: Truth, modulus: int, rng: np.random.Generator) -> int | None:
    angles, filler = rng.uniform(0, 2 * np.pi, 4), balance.usual_filler(modulus)
    chances = balance.offset_distribution(filler, modulus)

    def suite(varies: bool, _: str, examples: int) -> Measurement:
        seed, numbers = [int(rng.integers(1 << 30))], np.arange(examples)
        quantiles = (balance.even_quantiles(number, modulus, 32, seed) for number in numbers)
        position = np.array([balance.offsets_at(each, chances) for each in quantiles])
        query = filler + modulus + varies * (numbers[:, None] % modulus)
        accuracy = truth(position / filler, position, query - position, angles)
        return measurement(outcomes(accuracy, rng), position, records=16, vary_query=varies)

    return with_controls(suite(False, "", EXAMPLES), partial(suite, True)).period


def shifted(truth: Truth, modulus: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The hardest case: items of one template, so that a shift is the same phase in all."""
    shift = np.tile(np.arange(modulus), (EXAMPLES, 1))
    position = shift + rng.integers(40, 48)
    return outcomes(truth(shift / (modulus - 1), position, shift, np.zeros(4)), rng), position


def audit(truth: Truth, modulus: int, rng: np.random.Generator) -> int | None:
    return measurement(*shifted(truth, modulus, rng)).period


def score(truth: Truth, modulus: int, rng: np.random.Generator) -> int | None:
    rows = measurement(*shifted(truth, modulus, rng)).rows
    with tempfile.TemporaryDirectory() as folder:
        rows[["example", "position", "correct"]].to_csv(path := Path(folder, "a.csv"), index=False)
        (profile,) = interp.score_file(path, modulus=modulus).profiles.values()
    return profile.period


def periods(kind: Callable[..., int | None], truth: Truth, modulus: int, runs: int) -> list:
    return [kind(truth, modulus, np.random.default_rng(seed)) for seed in range(runs)]


def rows() -> Iterator[dict[str, object]]:
    truths = {**SMOOTH, **RIPPLING, "A square wave of 20 points: period 4": square}
    for name, truth in tqdm(truths.items(), "periods", leave=False):
        row: dict[str, object] = {"Truth": name}
        for kind, modulus in [(needles, 8), (needles, 24), (audit, 8), (audit, 24), (score, 8)]:
            row[label := f"{kind.__name__.capitalize()}, M = {modulus}"] = ""
            if kind is needles or name not in RIPPLING:
                found = periods(kind, truth, modulus, RUNS)
                stated = [x == STRIDE if truth is square else x is not None for x in found]
                row[label] = f"{np.mean(stated):.1%}"
        yield row
