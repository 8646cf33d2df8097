"""Deploying an ordinary model with a smaller KV cache.

Attention is dense up to a *cut*. After it, a query reads only what the scheme selects.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from interp.errors import InterpError
from interp.hooks.edits.base import GeometryEdit, require_whole
from interp.hooks.model.sites import Axes, indexer_site
from interp.kernels.attention import Source
from interp.kernels.chunks import ChunkMask, best_chunks
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import times_chosen
from interp.kernels.past import Past
from interp.kernels.tap import Tap

Cut = Literal["prompt", "document"] | int


@dataclass(frozen=True)
class Step:
    """One layer's attention in one piece of a pass.

    Attributes:
        cuts: For each row, the position of the first token after its cut.
        pattern: The dense attention [batch, head, query, key] of some of these queries.
    """

    layer: int
    geometry: Geometry
    q: Float[Tensor, "batch pos head dim"]
    source: Source
    past: Past
    cuts: Int[Tensor, " #batch"]
    pattern: Callable[[Tensor], Tensor]

    @property
    def positions(self) -> Int[Tensor, " pos"]:
        return self.past.positions(self.q.shape[1])


class Scheme(GeometryEdit):
    """It is applied before all other interventions."""

    cut: Cut
    # Whether each head chooses at each token. Otherwise a layer chooses once, at the cut.
    per_query: ClassVar[bool] = False

    @property
    def lookback(self) -> int:
        """How many tokens before the cut have a part in the choice."""
        return 1

    def require_choice(self, geometry: Geometry, cut: int) -> None:
        """Raise unless there is something to choose among the first ``cut`` tokens."""

    def sites(self, layer: int) -> dict[str, Axes]:
        """Those that it adds to one of its layers."""
        return {}

    def cut_in(self, length: int, question: int | None) -> int:
        """The first position after the cut, in a prompt whose question has so many tokens."""
        if self.cut == "prompt":
            return length
        if isinstance(self.cut, str):
            if not question:
                raise InterpError(
                    'cut="document" needs a prompt with a question, and this one has none: give '
                    "the position of the first token after the cut, as in cut=200"
                )
            return length - int(question)
        return self.cut if self.cut >= 0 else max(0, length + self.cut)

    def _require_fit(self, model: Any) -> None:
        name, kind = model.cfg.name, type(self).__name__
        if model.scheme is not None:
            raise InterpError(f"{kind}: {type(model.scheme).__name__} is on already; use only one")
        if any(layer.stride for layer in model.geometry):
            raise InterpError(
                f"{kind}: {name} already pools its tokens; measure it as it is, or take an "
                "ordinary model such as HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        if not model.takes_schemes:
            raise InterpError(
                f"{kind} is for Hugging Face models, and {name} is not one: take one such as "
                "HuggingFaceTB/SmolLM2-135M-Instruct"
            )

    def _require(self, **least: int) -> None:
        """Check the cut, and that these fields are whole numbers of at least so much."""
        kind = type(self).__name__
        for name, lowest in least.items():
            require_whole(self, name)
            if (value := getattr(self, name)) < lowest:
                raise InterpError(f"{kind}: {name} is {value}: give at least {lowest}")
        if self.cut not in ("prompt", "document"):
            require_whole(self, "cut", '; it may also be "prompt" or "document"')


class Chunked(Scheme):
    """It selects chunks inside our attention. Other interventions may edit its grid and choice."""

    first_layer: ClassVar[int] = 0

    @abstractmethod
    def _geometry(self) -> Geometry: ...

    @abstractmethod
    def _scores(self, step: Step, queries: slice) -> Float[Tensor, "batch pos head entry"]:
        """Size 1 stands for all queries or heads. A piece before the cut has no such queries."""

    @abstractmethod
    def _read_from(self, step: Step) -> Int[Tensor, "#batch #pos"]:
        """From which position on a query after the cut reads every token."""

    def layer_geometries(self, model: Any) -> dict[int, Geometry]:
        self._require_fit(model)
        name, kind = model.cfg.name, type(self).__name__
        full = (i for i, layer in enumerate(model.geometry) if layer.local is None)
        if not (layers := [i for i in full if i >= self.first_layer]):
            raise InterpError(
                f"{kind} needs a layer of full attention from layer {self.first_layer} on, and "
                f"{name} has none: take another model"
            )
        # What is evicted from a cache that several layers read is gone for all of them.
        owners = {} if self.per_query else model.cfg.keys_from
        return {i: replace(self._geometry(), entries_from=owners.get(i)) for i in layers}

    def sites(self, layer: int) -> dict[str, Axes]:
        axes = ("batch", "pos", "head") if self.per_query else ("batch", "pos")
        return {
            indexer_site(layer, "index_scores"): (*axes, "entry"),
            indexer_site(layer, "selection"): (*axes, "rank"),
        }

    def applied(self, step: Step, tap: Tap) -> Source:
        """What the step's queries read. The last one before the cut shows a choice too."""
        for cut in step.cuts.unique().tolist():
            self.require_choice(step.geometry, cut)
        (batch, length), device = step.q.shape[:2], step.q.device
        since = step.positions - step.cuts[:, None]
        first = int((since < -1).all(dim=0).sum())
        with torch.no_grad():
            scores = self._scores(step, slice(first, None))
        if (since < 0).all() and not tap.watches_any():
            return step.source
        scores = scores.expand(batch, length - first, -1, -1)
        scores = scores.where((since[:, first:] >= -1).to(device)[..., None, None], -torch.inf)
        scores = pad(scores, (0, 0, 0, 0, first, 0), value=-torch.inf)
        scores = tap("hook_index_scores", scores if self.per_query else scores[:, :, 0])
        entries = scores.shape[-1]
        budgets = [step.geometry.budget(cut) or entries for cut in step.cuts.tolist()]
        selection = tap("hook_selection", best_chunks(scores.detach(), torch.tensor(budgets)))
        if (since < 0).all():
            return step.source
        kept = times_chosen(selection if self.per_query else selection[:, :, None], entries) > 0
        free = self._read_from(step).where(since >= 0, 0).to(device)
        return replace(step.source, mask=ChunkMask(step.geometry, kept.transpose(1, 2), free))
