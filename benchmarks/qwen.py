"""How the cost of Qwen's attention grows, at the release's sizes, without its indexer."""

from collections.abc import Iterator
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import linear

from benchmarks.timing import seconds
from interp.hooks.model.hooked import SEGMENT
from interp.kernels import attention
from interp.kernels.past import CachedSequence

WIDTH, HEADS, KV_HEADS, DIM, BLOCK, BLOCKS_KEPT = 2560, 24, 2, 256, 4, 512
LENGTHS = (8192, 32_768)


def selected(positions: Tensor) -> Tensor | None:
    """Random closed blocks, which is the worst case for the CPU's cache."""
    closed = (positions + 1) // BLOCK
    if closed.max() <= BLOCKS_KEPT:
        return None
    scores = (
        torch.rand(len(closed), closed.max())
        - (torch.arange(closed.max()) >= closed[:, None]).int()
    )
    blocks = torch.cat([scores.topk(BLOCKS_KEPT).indices, closed[:, None]], dim=1)
    return (BLOCK * blocks[..., None] + torch.arange(BLOCK)).flatten(1)[None].int()


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    torch.manual_seed(0)
    keys, values = (CachedSequence((torch.randn(1, LENGTHS[-1], KV_HEADS, DIM),)) for _ in range(2))
    h, q = torch.randn(SEGMENT, WIDTH), torch.randn(1, SEGMENT, HEADS, DIM)
    # Queries, output gates and the output; keys and values.
    projections = torch.randn((3 * HEADS + 2 * KV_HEADS) * DIM, WIDTH)
    times = []
    for positions in torch.arange(LENGTHS[-1]).split(SEGMENT):
        seen = (track.between(0, int(positions[-1]) + 1) for track in (keys, values))
        source = attention.Source(
            *seen, 0 * positions, positions + 1, selection=selected(positions)
        )

        def attend(source: attention.Source = source) -> Tensor:
            return attention.attend(q, [source], DIM**-0.5)

        with patch.object(attention, "_is_sparse", lambda source, one_in: False):
            masked = seconds(attend)
        times.append((seconds(attend), masked, seconds(lambda: linear(h, projections))))

    gathered, masked, products = torch.tensor(times).cumsum(dim=0).T
    for name, total in {
        "Gathering the selected tokens": gathered,
        "The same, with the layer's projections": gathered + products,
        "Masking the others": masked,
    }.items():
        short, long = (total[length // SEGMENT - 1] for length in LENGTHS)
        yield {
            "Attention": name,
            "8K": f"{short:.1f} s",
            "32K": f"{long:.1f} s",
            "Growth": f"{long / short:.1f}",
        }
