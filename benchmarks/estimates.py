"""What a dry run estimates, beside the time that the job then takes."""

from collections.abc import Iterator
from functools import partial

import interp
from benchmarks import flash
from benchmarks.timing import seconds

_SLICE = {"task": "ids", "length": 160, "records": 8, "modulus": 4, "examples": 1, "mode": "zero"}


def row(name: str, model: interp.HookedModel, heads: str, **options: object) -> dict[str, object]:
    arguments, costs = (model, heads), []
    dry = seconds(lambda: costs.append(interp.dry_run(interp.ablate_heads, *arguments, **options)))
    taken = seconds(partial(interp.ablate_heads, *arguments, progress=False, **options))
    times = {"The dry run takes": dry, "Estimate": costs[0].seconds, "Measured": taken}
    sizes = {"Model": name, "Heads": heads, "Tokens": f"{options['length']:,}"}
    return sizes | {key: f"{value:.1f} s" for key, value in times.items()}


def rows() -> Iterator[dict[str, object]]:
    for name, heads in (("default", "L12H3"), ("v4-mini", "all")):
        model = interp.load(name, device="cpu")
        yield row(name, model, heads, length=512, examples=32)
        yield row(name, model, heads, length=32_768, examples=1, modulus=2, mode="zero")
    streamed = interp.load(flash.folder("slice"), device="cpu", weights="streamed")
    yield row("The slice, streamed", streamed, "L2H3", **_SLICE)
    yield row("The slice, streamed", streamed, "all", **_SLICE | {"length": 1024, "modulus": 2})
