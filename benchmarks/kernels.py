"""The largest fused kernels beside their plain ones on a GPU, at Flash's sizes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks.timing import best_of
from interp.kernels.attention import ENTRY_SITES, Source, attend
from interp.kernels.indexer import index_scores
from interp.kernels.past import CachedSequence
from interp.kernels.tap import NO_TAP
from interp.kernels.twins import twin_of

# One segment in the middle of a 128K prompt.
QUERIES, POSITION, LOCAL, KEPT, HEADS = 8192, 65_536, 128, 512, 64
REPEATS = 10


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def cases() -> Iterator[tuple[str, float, Callable, tuple]]:
    """A name, the operations, the plain kernel and its arguments."""
    at, q = torch.arange(POSITION, POSITION + QUERIES), normal(1, QUERIES, HEADS, 512)
    raw = CachedSequence((normal(1, QUERIES + LOCAL, 1, 512),), POSITION - LOCAL)
    entries = CachedSequence((normal(1, POSITION // 4, 1, 512),))
    local = Source(raw, raw, at + 1 - LOCAL, at + 1)
    dense = Source(entries, entries, 0 * at, 0 * at + KEPT, ENTRY_SITES)
    chosen = torch.rand(1, QUERIES, entries.stop, device="cuda").topk(KEPT).indices.int()
    sparse = replace(dense, stop=0 * at + entries.stop, selection=chosen)
    operations, rest = 4 * q.numel() * (LOCAL + KEPT), (512**-0.5, NO_TAP, None, normal(HEADS))
    yield "Attention to 512 selected entries", operations, attend, (q, [local, sparse], *rest)
    yield "Attention to all of 512 entries", operations, attend, (q, [local, dense], *rest)

    # The plain kernel writes every head's scores, so more queries would not fit.
    q, keys = normal(1, 2048, HEADS, 128), CachedSequence((normal(1, entries.stop, 1, 128),))
    arguments = q, keys, normal(1, 2048, HEADS).float(), torch.full((2048,), keys.stop)
    yield "The indexer's scores", 2 * q.numel() * keys.stop, index_scores, arguments


def repeated(kernel: Callable, arguments: tuple) -> None:
    for _ in range(REPEATS):
        kernel(*arguments)
    torch.cuda.synchronize()


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    torch.manual_seed(0)
    for name, operations, plain, arguments in cases():
        kernels = twin_of(plain), plain
        ours, theirs = (kernel(*arguments).float() for kernel in kernels)
        times = best_of(3, *(partial(repeated, kernel, arguments) for kernel in kernels))
        rates = (f"{REPEATS * operations / taken / 1e12:.0f} TFLOP/s" for taken in times)
        yield {
            "Kernel": name,
            **dict(zip(("Fused", "Plain"), rates, strict=True)),
            "Relative difference": f"{(ours - theirs).norm() / theirs.norm():.0e}",
        }
