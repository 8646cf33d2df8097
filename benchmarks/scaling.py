"""Time and memory of ``ablate --all`` at ten times the examples and the heads, and on Ray."""

import os
from collections.abc import Iterator
from functools import partial

import interp
from benchmarks.timing import alone, seconds, with_peak
from interp.models.lab.config import Initialisation, LabConfig
from interp.models.lab.initialise import random_network, seeded

_RAY_EXAMPLES = 1600


def whole_sweep(layers: int, heads: int, examples: int) -> tuple[float, float]:
    """On a random lab model of the default's width, statistics included."""
    config = LabConfig(vocab_size=129, n_layers=layers, n_heads=heads, n_kv_heads=heads)
    with seeded(0):
        model = interp.wrap(random_network(config, Initialisation()).requires_grad_(False))
    sweep = partial(interp.ablate_heads, model, length=124, progress=False)
    sweep(examples=1, calibration=1)
    return with_peak(lambda: str(sweep(examples=examples)))


def rows() -> Iterator[dict[str, object]]:
    for layers, heads, examples in [(13, 4, 100), (13, 4, 1000), (130, 4, 100)]:
        taken, megabytes = alone(whole_sweep, layers, heads, examples)
        sizes = {"Layers × heads": f"{layers} × {heads}", "Examples": f"{examples:,}"}
        yield sizes | {"Time": f"{taken:.1f} s", "Memory": f"{megabytes:,.0f} MB"}


def on_ray(workers: int) -> float:
    """A Ray with one CPU for each worker, its start included."""
    os.environ["RAY_OVERRIDE_RESOURCES"] = f'{{"CPU": {workers}, "GPU": 0}}'
    options = {"examples": _RAY_EXAMPLES, "device": "cpu", "progress": False}
    sweep = interp.ablate_heads
    return seconds(lambda: sweep(ray=True, ray_workers=workers, **options))


def ray_rows() -> Iterator[dict[str, object]]:
    first = 0.0
    for workers in (1, 2):
        taken = alone(on_ray, workers)
        first = first or taken
        figures = {"Time": f"{taken:.0f} s", "Speed": f"{first / taken:.2f}"}
        yield {"One-thread workers": workers, "Examples": f"{_RAY_EXAMPLES:,}", **figures}
