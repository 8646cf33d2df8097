"""``ablate --all`` on one Ray worker and on two."""

import os
from collections.abc import Iterator

import interp
from benchmarks.timing import alone, seconds

_EXAMPLES = 1600


def on_ray(workers: int) -> float:
    """A Ray with one CPU for each worker, its start included."""
    os.environ["RAY_OVERRIDE_RESOURCES"] = f'{{"CPU": {workers}, "GPU": 0}}'
    options = {"examples": _EXAMPLES, "device": "cpu", "progress": False}
    sweep = interp.ablate_heads
    return seconds(lambda: sweep(ray=True, ray_workers=workers, **options))


def rows() -> Iterator[dict[str, object]]:
    first = 0.0
    for workers in (1, 2):
        taken = alone(on_ray, workers)
        first = first or taken
        figures = {"Time": f"{taken:.0f} s", "Speed": f"{first / taken:.2f}"}
        yield {"One-thread workers": workers, "Examples": f"{_EXAMPLES:,}", **figures}
