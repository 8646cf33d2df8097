"""Keeping the questions of one haystack together, so that they can share its pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from interp.tasks.prompts import Prompts, joined

# Examples that are computed together are saved together, and their tokens are all in memory.
_MOST_MIXED, _MOST_OF_ONE = 256, 1024


def linked(haystacks: Sequence[int]) -> frozenset[int]:
    """The examples before which the work should not be cut, since a haystack goes on past there."""
    earliest = [*accumulate(reversed(haystacks), min)][::-1]
    found, start = set(), 0
    for number in range(1, len(haystacks)):
        most = _MOST_OF_ONE if haystacks[number] == haystacks[number - 1] else _MOST_MIXED
        if earliest[number] < number and number - start < most:
            found.add(number)
        else:
            start = number
    return frozenset(found)


def spans(examples: range, size: int, links: frozenset[int]) -> Iterator[range]:
    """Ranges of at least ``size`` examples, but for the last, that cut no link."""
    start = examples.start
    for stop in range(start + 1, examples.stop + 1):
        if stop == examples.stop or (stop - start >= size and stop not in links):
            yield range(start, stop)
            start = stop


def by_stem(groups: Iterable[Prompts], haystack: Callable[[int], int]) -> Iterator[Prompts]:
    """The same prompts. Those that have a stem come last, with the others that have it."""
    stems: dict[tuple[int, int], list[Prompts]] = {}
    for prompts in groups:
        if not prompts.stem.any():
            yield prompts
            continue
        keys = np.column_stack([[*map(haystack, prompts.example.tolist())], prompts.shift])
        for key in np.unique(keys, axis=0):
            rows = np.flatnonzero((keys == key).all(axis=1))
            stems.setdefault((key[0], key[1]), []).append(prompts[rows])
    for key in sorted(stems):
        yield from joined(stems.pop(key))
