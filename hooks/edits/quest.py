"""Quest (arXiv:2406.10774)."""

from dataclasses import dataclass, field

from torch import Tensor

from interp.hooks.edits.schemes import Chunked, Cut, Step
from interp.kernels.chunks import page_bounds
from interp.kernels.geometry import Geometry


@dataclass(frozen=True)
class Quest(Chunked):
    """After the cut, each query head reads the pages whose keys could match it best.

    Nothing is dropped, and the first two layers stay dense.

    Attributes:
        page: Tokens in a page.
        keep: How many pages a head reads, beside the one that holds the query's own token.
        cut: As for ``ChunkKV``.
    """

    page: int = 16
    keep: int = 4
    cut: Cut = field(default="prompt", kw_only=True)

    per_query = True
    first_layer = 2

    def __post_init__(self) -> None:
        self._require(page=1, keep=1)

    def _geometry(self) -> Geometry:
        return Geometry(self.page, self.page, topk=self.keep, index_only=True)

    def _read_from(self, step: Step) -> Tensor:
        return step.geometry.block_start(step.geometry.entries_after(step.positions))[None]

    def _scores(self, step: Step, queries: slice) -> Tensor:
        q, positions = step.q[:, queries], step.positions[queries].to(step.q.device)
        return page_bounds(q, step.source.keys.whole(), positions, step.geometry)
