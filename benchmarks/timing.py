"""What the benchmarks share."""

import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def best_of(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """Each job's shortest time. They take turns, so a busy moment cannot favour one."""
    rounds = [[seconds(job) for job in jobs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def with_peak(job: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and peak megabytes beyond those in use before."""
    with _sampling() as samples:
        taken = seconds(job)
    return taken, (max(each.rss for each in samples) - samples[0].rss) / 1e6


def with_anonymous_peak(job: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the peak gigabytes of the process that no file backs. Linux only."""
    with _sampling() as samples:
        result = job()
    return result, max(each.rss - each.shared for each in samples) / 1e9


@contextmanager
def _sampling() -> Iterator[list[Any]]:
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info()]

    def watch() -> None:
        while not done.wait(0.01):
            samples.append(process.memory_info())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Call it in a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def random_tokens(batch: int, length: int, vocabulary: int) -> Tensor:
    return torch.randint(vocabulary, (batch, length), generator=torch.Generator().manual_seed(0))


def require_same(ours: Tensor, theirs: Tensor, who: str) -> None:
    if not (error := (ours - theirs).abs().max()) < 0.01:
        raise AssertionError(f"the logits of {who} differ from ours by {error:.0e}")


def print_table(rows: Iterable[dict[str, object]]) -> None:
    """In Markdown, a row as soon as it is measured."""
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
