"""ChunkKV on SmolLM2-135M: many grids and budgets beside kvpress, and a long prompt's memory."""

import resource
from collections.abc import Iterator
from itertools import product

import torch

import interp
from benchmarks.presses import chunk_press, logits_after_cut
from benchmarks.timing import SMOL, alone, require_same, seconds
from interp.hooks.engine import passes
from interp.hooks.engine.sweep import sweeping

LENGTH, CHUNK, WINDOW = 1024, 20, 64
SHIFTS, BUDGETS = range(0, CHUNK, 2), (8, 15, 26, 39)
ANSWER = 5


@torch.no_grad()
def _times() -> tuple[float, float]:
    """kvpress cannot move its grid, so there the text moves: it loses its first tokens."""
    model = interp.load(SMOL, device="cpu")
    prompt = interp.make_prompts(model, task="codes", length=LENGTH, examples=1).tokens[0]
    tokens, cells, found = torch.cat([prompt, prompt[:ANSWER]]), [*product(SHIFTS, BUDGETS)], {}

    def ours() -> None:
        variants = [[interp.ShiftWindows(shift), interp.SetBudget(keep)] for shift, keep in cells]
        with model.intervene(interp.ChunkKV(CHUNK, WINDOW)):
            found["ours"] = passes.alone(model, sweeping(model, tokens[None], ANSWER, variants))

    def theirs() -> None:
        for shift, keep in cells:
            press = chunk_press(CHUNK, WINDOW, 1 - (keep + 0.5) / -((shift - LENGTH) // CHUNK))
            found[shift, keep] = logits_after_cut(
                model.network, press, tokens[shift:], LENGTH - shift
            )

    ours()
    times = seconds(ours), seconds(theirs)
    for number, keep in enumerate(BUDGETS):
        require_same(found["ours"][number, 0, 1:], found[0, keep], "kvpress")
    return times


def _peak(length: int) -> float:
    """The whole process's, in gigabytes."""
    task = {"task": "codes", "length": length, "examples": 1, "progress": False}
    interp.measure_phases(SMOL, device="cpu", interventions=interp.ChunkKV(), **task)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def rows() -> Iterator[dict[str, object]]:
    ours, theirs = alone(_times)
    yield {"Ours": f"{ours:.1f} s", "kvpress": f"{theirs:.1f} s", "Ratio": f"{theirs / ours:.0f}"}


def memory_rows() -> Iterator[dict[str, object]]:
    yield {f"{n:,} tokens": f"{alone(_peak, n):.1f} GB" for n in (2000, 4000, 8000)}
