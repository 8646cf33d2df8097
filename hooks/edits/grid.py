"""Moving the grid of windows, or adding more, with the gates and payloads as they are."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from interp.common.advice import spelled
from interp.common.heads import parse_places
from interp.errors import InterpError
from interp.hooks.edits.base import GeometryEdit, require_whole
from interp.hooks.model.hooked import HookedModel
from interp.kernels.geometry import Geometry


@dataclass(frozen=True)
class ShiftWindows(GeometryEdit):
    """Close every window ``shift`` tokens later. The boundary moves too.

    Attributes:
        where: ``"all"``, or layers such as ``["L4", "L12"]``. A layer that reads another's entries
            moves with that one.
    """

    shift: int
    where: str | Sequence[str] = field(default="all", kw_only=True)

    def __post_init__(self) -> None:
        require_whole(self, "shift")
        _named_layers(self.where)

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        chosen = _with_readers(model, _named_layers(self.where) or grid_layers(model))
        return {layer: each.moved(-int(self.shift)) for layer, each in chosen.items()}


@dataclass(frozen=True)
class ExtraGrids(GeometryEdit):
    """Run a layer's own compressor on ``k`` grids, evenly spaced, and read all their entries.

    Their scores are lowered by log k. The layer's cache grows k times, and its top-k stays.

    Attributes:
        k: It must divide the stride.
        where: Layers such as ``["L4", "L12"]``, or ``"all"``. By default, those with the smallest
            stride above 1. A layer that reads another's entries goes with that one.
    """

    k: int
    where: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_whole(self, "k")
        if self.k < 1:
            raise InterpError(f"ExtraGrids: k is {self.k}: give at least 1")
        _named_layers("all" if self.where is None else self.where)

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        if not any(layer.compressed for layer in model.geometry):
            raise InterpError(
                f"{model.cfg.name} pools no tokens into entries, so it has no compressor to run "
                f"again; {spelled('average', self.k)} asks each question {self.k} times instead"
            )
        if not model.takes_extra_grids:
            raise InterpError(f"{model.cfg.name} runs its own compressor, on one grid only")
        blocks = {layer: model.geometry[layer].block for layer in grid_layers(model)}
        if self.where is None:
            layers = [layer for layer in blocks if blocks[layer] == min(blocks.values())]
        else:
            layers = _named_layers(self.where) or [*blocks]
        chosen = _with_readers(model, layers)
        for layer, each in chosen.items():
            if each.block % self.k:
                fits = (str(k) for k in range(2, each.block + 1) if not each.block % k)
                raise InterpError(
                    f"ExtraGrids: {self.k} does not divide layer {layer}'s stride of {each.block}; "
                    f"give one of {', '.join(fits)}"
                )
        return {i: x.with_grids(math.lcm(x.grids, int(self.k))) for i, x in chosen.items()}


@dataclass(frozen=True)
class MoveGrid(GeometryEdit):
    """Close every chunk of a scheme ``offset`` tokens earlier, which changes every phase."""

    offset: int

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        return {i: x.moved(int(self.offset)) for i, x in enumerate(model.geometry) if x.stride}


def on_grid(model: HookedModel, offset: int) -> AbstractContextManager[HookedModel]:
    """For a block, a scheme's grid is moved. An offset of 0 needs no scheme."""
    return model.intervene(MoveGrid(int(offset))) if offset else nullcontext(model)


def grid_layers(model: HookedModel) -> list[int]:
    """Those that cut their own windows, at a stride above 1. Raises if there are none."""
    layers = [i for i, g in enumerate(model.geometry) if g.block > 1 and g.entries_from is None]
    if not layers:
        raise InterpError(
            f"{model.cfg.name} has no windows to move, since none of its layers has a stride: "
            "use a compressed model, such as default"
        )
    return layers


def _named_layers(where: str | Sequence[str]) -> list[int]:
    """None for ``"all"``."""
    places = parse_places(where) or []
    if heads := [place for place in places if place.head is not None]:
        raise InterpError(
            f"the heads of a layer share its windows: name a layer, such as L{heads[0].layer}"
        )
    return [place.layer for place in places]


def _with_readers(model: HookedModel, layers: Sequence[int]) -> dict[int, Geometry]:
    """The geometries of these layers, and of those that read their entries."""
    owners = grid_layers(model)
    if strange := [layer for layer in layers if layer not in owners]:
        raise InterpError(
            f"layer {strange[0]} has no windows of its own; "
            f"layers that do: {', '.join(map(str, owners))}"
        )
    return {i: x for i, x in enumerate(model.geometry) if i in layers or x.entries_from in layers}
