"""Timing a moment's work, for an estimate."""

import time
from collections.abc import Callable
from typing import Any


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_seconds(work: Callable[[], Any]) -> float:
    """Of work that gives a tensor. Reading a value waits for an accelerator."""
    return min(seconds(lambda: work().flatten()[0].item()) for _ in range(3))
