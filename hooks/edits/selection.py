"""Changing what an indexer keeps: DeepSeek's entries, or blocks of raw tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from interp.common.heads import parse_places
from interp.errors import InterpError
from interp.hooks.edits.base import GeometryEdit, Intervention, check_last, require_whole
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import indexer_site
from interp.kernels.geometry import Geometry
from interp.kernels.past import tile
from interp.kernels.transfer import to_device


def indexer_layers(model: HookedModel, where: str | Sequence[str] = "all") -> list[int]:
    """Raises if there are none, or if one that is named has no indexer."""
    layers = range(model.cfg.n_layers)
    owners = [layer for layer in layers if indexer_site(layer, "selection") in model.site_axes]
    if not owners:
        raise InterpError(
            f"{model.cfg.name} has no indexer, so it selects nothing: use a DeepSeek such as "
            "v4-mini, a block selector such as GLM-5.3-Flash, or a scheme such as ChunkKV"
        )
    places = parse_places(where)
    for place in places or ():
        if place.head is not None or place.layer not in owners:
            raise InterpError(
                f"{place} has no indexer of its own; layers that do: "
                + ", ".join(f"L{layer}" for layer in owners)
            )
    return owners if places is None else [place.layer for place in places]


def _keeping(model: HookedModel, where: str | Sequence[str], topk: int) -> dict[int, Geometry]:
    return {i: replace(model.geometry[i], topk=topk, ratio=0) for i in indexer_layers(model, where)}


@dataclass(frozen=True)
class KeepAll(GeometryEdit):
    """Switch selection off: each query reads every closed block.

    Attributes:
        where: ``"all"``, or layers such as ``["L3", "L7"]``.
    """

    where: str | Sequence[str] = field(default="all", kw_only=True)

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        return _keeping(model, self.where, 0)


@dataclass(frozen=True)
class SetBudget(GeometryEdit):
    """Let each query keep another number of blocks. The model's own is ``geometry[i].topk``.

    Attributes:
        blocks: Entries on DeepSeek. On a block selector, blocks of tokens: Qwen's budget of 2,048
            is 512 blocks. Under a scheme, its chunks or pages.
        where: As for ``KeepAll``.
    """

    blocks: int
    where: str | Sequence[str] = field(default="all", kw_only=True)

    def __post_init__(self) -> None:
        require_whole(self, "blocks")
        if self.blocks < 1:
            raise InterpError(f"SetBudget: blocks is {self.blocks}: give at least 1")

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        return _keeping(model, self.where, min(int(self.blocks), model.cfg.n_ctx))


@dataclass(frozen=True)
class ForceBlocks(Intervention):
    """Force the closed blocks that hold some tokens into the selection, or out of it.

    The budget stays, so a block that comes in pushes the lowest one out.

    Attributes:
        positions: Of the tokens: one, several, or a list of several for each prompt.
        keep: Whether they are forced in.
        where: As for ``KeepAll``.
        last: Edit only this many final queries; ``None`` for all. ChunkKV chooses once, for all.
    """

    positions: int | Sequence[int] | Sequence[Sequence[int]]
    keep: bool = field(default=True, kw_only=True)
    where: str | Sequence[str] = field(default="all", kw_only=True)
    last: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_last(self.last)
        try:
            given = np.asarray(self.positions)
        except ValueError:  # Lists of different lengths.
            given = np.zeros(0)
        if given.dtype.kind != "i" or given.ndim > 2 or not given.size or given.min() < 0:
            raise InterpError(
                "ForceBlocks: positions are whole numbers from 0: give one, a list, or for each "
                "prompt a list of the same length"
            )

    @property
    def reach(self) -> int | None:
        return self.last

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        positions = torch.atleast_2d(torch.as_tensor(np.asarray(self.positions)))
        once = model.scheme is not None and not model.scheme.per_query
        force = partial(self._force, positions, None if once else self.last)
        return {
            indexer_site(i, "index_scores"): partial(force, model.geometry[i])
            for i in indexer_layers(model, self.where)
        }

    def _force(
        self,
        positions: Int[Tensor, "#batch token"],
        last: int | None,
        geometry: Geometry,
        scores: Tensor,
        remaining: Remaining,
    ) -> Tensor:
        if len(scores) % len(positions):
            raise InterpError(
                f"ForceBlocks has positions for {len(positions)} prompts, and the batch has "
                f"{len(scores)}"
            )
        holds = geometry.holds(torch.arange(scores.shape[-1]), positions[..., None]).any(dim=1)
        edited = to_device(remaining < (last or torch.inf), scores.device)
        chosen = to_device(tile(holds, len(scores)), scores.device)[:, None] & edited[..., None]
        if scores.ndim == 4:  # Each head has its own.
            chosen = chosen[:, :, None]
        forced = torch.finfo(scores.dtype).max if self.keep else -torch.inf
        return scores.masked_fill(chosen & scores.isfinite(), forced)
