"""Many questions of one haystack, beside one question of each."""

from collections.abc import Iterator
from functools import partial

import interp
from benchmarks.timing import seconds

LENGTH, QUESTIONS, EXAMPLES = 16_384, 32, 96
# One question of each haystack is slow, and its time is linear in the examples.
FEW = 8
PROFILED = {"examples": 384, "records": 32, "progress": False}


def rows() -> Iterator[dict[str, object]]:
    model = interp.load("v4-mini", device="cpu")
    interp.measure_phases(model, examples=1, progress=False)
    # With the query's phase varied, no further prompts are run to check a period.
    suite = {"length": LENGTH, "vary_query": True, "progress": False}
    shared = suite | {"questions": QUESTIONS, "examples": EXAMPLES}
    alone = seconds(partial(interp.measure_phases, model, examples=FEW, **suite)) * EXAMPLES / FEW
    measured = seconds(partial(interp.measure_phases, model, **shared))
    swept = seconds(partial(interp.ablate_heads, model, "all", **shared))
    for work, taken in (
        ("`measure --questions 1`", alone),
        (f"`measure --questions {QUESTIONS}`", measured),
        (f"`ablate --all --questions {QUESTIONS}`", swept),
    ):
        yield {"Work": work, "Time": f"{taken:.1f} s", "Ratio": f"{taken / measured:.2f}"}


def profile_rows() -> Iterator[dict[str, object]]:
    """The last column counts the phases whose two intervals do not meet."""
    for name in ("v4-mini", "reference", "default"):
        model = interp.load(name, device="cpu")
        each = [interp.measure_phases(model, questions=q, **PROFILED).to_dict() for q in (1, 16)]
        one, many = (" ".join(f"{100 * x:.0f}" for x in found["accuracy"]) for found in each)
        pairs = zip(*(found["ci"] for found in each), strict=True)
        apart = sum(a[1] < b[0] or b[1] < a[0] for a, b in pairs)
        yield {"Model": f"`{name}`", "1 question, %": one, "16 questions, %": many, "Apart": apart}
