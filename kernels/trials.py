"""Small inputs at a model's own sizes, on which each twin is compared with its plain kernel."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from interp.kernels.attention import ENTRY_SITES, Source, attend
from interp.kernels.experts import add_rows, swiglu
from interp.kernels.gemm import precise_linear
from interp.kernels.indexer import index_scores
from interp.kernels.norm import unit_rms
from interp.kernels.past import CachedSequence
from interp.kernels.quantise import E4M3
from interp.kernels.rope import rotate_pairs
from interp.kernels.streams import collapse, expand, hc_split_sinkhorn, mixing_logits
from interp.kernels.tap import NO_TAP
from interp.kernels.widen import widen

# The keys end inside a tile, and fill more than one of the largest.
_BATCH, _POSITIONS, _KEYS = 2, 3, 150


@dataclass(frozen=True)
class Sizes:
    """What the twins are compiled for.

    Attributes:
        entries: Whether attention is DeepSeek's, over local tokens, entries and a sink. Otherwise
            it reads raw tokens alone.
        choices: If each KV head selects its own tokens, how many do.
    """

    dtype: torch.dtype
    heads: int
    kv_heads: int
    dim: int
    index_heads: int
    index_dim: int
    streams: int
    width: int
    entries: bool
    rotary_pairs: int = 1
    choices: int = 0


def trials(sizes: Sizes, device: torch.device) -> Iterator[tuple[Callable, tuple[Any, ...]]]:
    """Plain kernels and their arguments, with the same values on every device."""
    draw = _Draw(sizes.dtype, device)
    tokens, fp32 = (_BATCH, _POSITIONS), torch.float32
    yield from ((attend, arguments) for arguments in _attention(sizes, draw))

    q, keys = draw(*tokens, sizes.index_heads, sizes.index_dim), draw.track(1, sizes.index_dim)
    weights = draw(*tokens, sizes.index_heads, dtype=fp32)
    yield index_scores, (q, keys, weights, torch.tensor([0, 70, _KEYS]))

    cos, sin = (draw(_POSITIONS, sizes.rotary_pairs, dtype=fp32) for _ in range(2))
    for dim in (sizes.dim, sizes.index_dim):
        yield rotate_pairs, (draw(*tokens, 3, dim), cos, sin)
    yield unit_rms, (draw(*tokens, 3, sizes.dim), 1e-6)
    yield precise_linear, (draw(*tokens, sizes.width), draw(16, sizes.width))

    count, mixes = sizes.streams, sizes.streams * (2 + sizes.streams)
    streams, weights = draw(*tokens, count, sizes.width), draw(*tokens, count, dtype=fp32)
    yield mixing_logits, (streams, draw(mixes, count * sizes.width, dtype=fp32), 1e-6)
    logits, scale, base = (draw(*shape, dtype=fp32) for shape in ((*tokens, mixes), (3,), (mixes,)))
    yield hc_split_sinkhorn, (logits, scale, base, count)
    yield collapse, (streams, weights)
    comb = draw(*tokens, count, count, dtype=fp32)
    yield expand, (streams, draw(*tokens, sizes.width), weights, comb)

    for weight in (draw(3, 1, dtype=fp32), None):
        yield swiglu, (draw(3, sizes.width), draw(3, sizes.width), weight, 1.0)
    yield add_rows, (draw(5, sizes.width, dtype=fp32), draw.integers(0, 5, 4), draw(4, sizes.width))

    fp4, scales = draw.integers(0, 256, 9, 320).byte(), draw.integers(125, 129, 9, 20).byte()
    yield widen, (fp4, scales, sizes.dtype, 1)
    yield widen, (draw(130, 384, dtype=E4M3), scales[:2, :3], sizes.dtype, 128)


def _attention(sizes: Sizes, draw: "_Draw") -> Iterator[tuple[Any, ...]]:
    q, scale = draw(_BATCH, _POSITIONS, sizes.heads, sizes.dim), sizes.dim**-0.5
    keys, stop = draw.track(sizes.kv_heads, sizes.dim), torch.tensor([70, _KEYS - 1, _KEYS])
    selection = draw.integers(-1, _KEYS, _BATCH, _POSITIONS, 70).int()
    if not sizes.entries:
        raw = Source(keys, draw.track(sizes.kv_heads, sizes.dim), 0 * stop, stop)
        if sizes.choices:
            selection = draw.integers(-1, _KEYS, _BATCH, _POSITIONS, sizes.choices, 70).int()
        # A lone KV head may be a latent, which is both key and value.
        for source in [raw, replace(raw, values=keys)][: 1 + (sizes.kv_heads == 1)]:
            yield from ((q, [x], scale) for x in (source, replace(source, selection=selection)))
        return
    local, entries = Source(keys, keys, stop - 66, stop), draw.track(sizes.kv_heads, sizes.dim)
    closed = Source(entries, entries, 0 * stop, torch.tensor([0, 65, _KEYS]), ENTRY_SITES)
    sink = draw(sizes.heads, dtype=torch.float32)
    selected = replace(closed, selection=selection, lift=-1.0)
    untied = replace(selected, values=draw.track(sizes.kv_heads, sizes.dim))
    for sources in ([local], [local, closed], [local, selected], [local, untied]):
        yield q, sources, scale, NO_TAP, None, sink


class _Draw:
    """Random tensors, from a generator of its own."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device, self.random = dtype, device, torch.Generator("cpu").manual_seed(0)

    def __call__(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        values = torch.randn(shape, generator=self.random, device="cpu")
        return values.to(dtype or self.dtype).to(self.device)

    def integers(self, low: int, stop: int, *shape: int) -> Tensor:
        return torch.randint(low, stop, shape, generator=self.random, device="cpu").to(self.device)

    def track(self, heads: int, dim: int) -> CachedSequence:
        """The batch shares all but its last two keys."""
        return CachedSequence((self(1, _KEYS - 2, heads, dim), self(_BATCH, 2, heads, dim)))
