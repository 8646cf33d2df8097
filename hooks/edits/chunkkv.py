"""ChunkKV (arXiv:2502.00299), with SnapKV's scores, as kvpress has it."""

import math
from dataclasses import dataclass, field
from numbers import Real

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import avg_pool1d, max_pool1d, pad

from interp.errors import InterpError
from interp.hooks.edits.schemes import Chunked, Cut, Step
from interp.kernels.chunks import chunk_means
from interp.kernels.geometry import Geometry

_SMOOTHING = 5


@dataclass(frozen=True)
class ChunkKV(Chunked):
    """At the cut, each layer keeps the chunks that its last queries attend to, and drops the rest.

    For a rule of your own, subclass it and override ``score``.

    Attributes:
        chunk: Tokens in a chunk.
        window: How many last tokens before the cut rate the others. They use up budget.
        ratio: The share of chunks that is dropped; 0.5 unless ``keep`` is given.
        keep: How many chunks are kept.
        ahead: Hand each token's score on to this many later tokens, so that the end of a fact is
            kept with its start.
        cut: After the ``"prompt"``; after the ``"document"`` and before the question; or before
            the token at this index, which counts from the prompt's end if it is negative.
    """

    chunk: int = 20
    window: int = 64
    ratio: float | None = None
    keep: int | None = field(default=None, kw_only=True)
    ahead: int = field(default=0, kw_only=True)
    cut: Cut = field(default="prompt", kw_only=True)

    def __post_init__(self) -> None:
        self._require(chunk=1, window=1, ahead=0)
        if self.keep is not None:
            if self.ratio is not None:
                raise InterpError(f"{type(self).__name__}: give ratio or keep, not both")
            self._require(keep=1)
            self._require_room(self.keep)
        elif self.ratio is None:
            object.__setattr__(self, "ratio", 0.5)
        elif not (isinstance(self.ratio, Real) and 0 <= self.ratio < 1):
            raise InterpError(
                f"{type(self).__name__}: ratio is {self.ratio!r}: give the share of chunks to "
                "drop, from 0 to under 1"
            )

    def score(
        self,
        attention: Float[Tensor, "batch head token"],
        keys: Float[Tensor, "batch kv_head token dim"],
        values: Float[Tensor, "batch kv_head token dim"],
    ) -> Float[Tensor, "batch kv_head token"]:
        """Rate the tokens before the window. ``attention`` is the mean of the window's queries."""
        smooth = avg_pool1d(attention, _SMOOTHING, stride=1, padding=_SMOOTHING // 2)
        return smooth.unflatten(1, (keys.shape[1], -1)).mean(dim=2)

    @property
    def lookback(self) -> int:
        return self.window

    def require_choice(self, geometry: Geometry, cut: int) -> None:
        if cut <= self.window:
            raise InterpError(
                f"{type(self).__name__}: there are {cut} tokens before the cut, and the window "
                f"alone takes {self.window}: give a longer prompt or a smaller window"
            )
        if budget := geometry.budget(cut):
            self._require_room(budget)

    def _require_room(self, budget: int) -> None:
        if budget <= (taken := math.ceil(self.window / self.chunk)):
            raise InterpError(
                f"{type(self).__name__}: a window of {self.window} tokens uses up the budget of "
                f"{budget} chunk(s): keep more than {taken}, or give a smaller window"
            )

    def _geometry(self) -> Geometry:
        budget = {"topk": self.keep or 0, "ratio": self.ratio or 0}
        return Geometry(self.chunk, self.chunk, index_only=True, **budget)  # type: ignore[arg-type]

    def _read_from(self, step: Step) -> Tensor:
        return step.cuts[:, None]

    def _scores(self, step: Step, queries: slice) -> Tensor:
        """The tokens' scores do not depend on the grid, and are what the past holds."""
        attention = self._attention(step)
        scores = step.past.recalled((step.layer, "scores"), torch.zeros_like(attention[:, 0]))
        for cut in step.cuts.unique().tolist():
            if cut - 1 in step.positions:
                rows = (step.cuts == cut).expand(len(scores)).to(scores.device)
                scores = scores.clone()
                scores[rows, :cut] = self._token_scores(step, attention, rows, cut)
                step.past.store((step.layer, "scores"), scores)
        return chunk_means(scores, step.cuts.to(scores.device), step.geometry)[:, None, None]

    def _attention(self, step: Step) -> Float[Tensor, "batch head token"]:
        """The window's mean attention, as far as its queries have come."""
        q, tokens = step.q, int(step.cuts.max())
        none = torch.zeros(len(q), q.shape[2], tokens, device=q.device)
        mean = step.past.recalled((step.layer, "attention"), none)
        until = step.cuts[:, None] - step.positions
        inside = (until > 0) & (until <= self.window)
        if len(queries := inside.any(dim=0).nonzero()[:, 0]):
            weights = inside[:, None, queries, None].to(q.device) / self.window
            more = (step.pattern(queries).float() * weights).sum(dim=2)
            mean = mean + pad(more, (0, tokens - more.shape[2]))
            step.past.store((step.layer, "attention"), mean)
        return mean

    def _token_scores(self, step: Step, attention: Tensor, rows: Tensor, cut: int) -> Tensor:
        count, source = cut - self.window, step.source
        keys, values = (
            x.between(0, count).whole()[rows].transpose(1, 2) for x in (source.keys, source.values)
        )
        scores = self.score(attention[rows, :, :count], keys, values)
        is_shaped = isinstance(scores, Tensor) and scores.ndim == 3
        if not (is_shaped and scores.shape[::2] == (len(keys), count) and scores.isfinite().all()):
            raise InterpError(
                f"{type(self).__name__}.score must return finite scores [batch, kv_head, token] = "
                f"{list(keys.shape[:3])}; if it does, the model's own values are not finite"
            )
        reach = min(self.ahead, count)
        scores = max_pool1d(pad(scores.float(), (reach, 0), value=-torch.inf), reach + 1, stride=1)
        window = scores.amax(dim=(1, 2), keepdim=True).expand(-1, scores.shape[1], self.window) + 1
        return torch.cat([scores, window], dim=2).sum(dim=1)
