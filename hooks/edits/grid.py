"""Moving the grid of windows, with the gates and payloads as they are."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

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
        if any(place.head is not None for place in parse_places(self.where) or ()):
            raise InterpError("the heads of a layer share its windows: name a layer, such as L12")

    def layer_geometries(self, model: HookedModel) -> dict[int, Geometry]:
        owners = grid_layers(model)
        chosen = owners
        if (places := parse_places(self.where)) is not None:
            chosen = [place.layer for place in places]
        if strange := [layer for layer in chosen if layer not in owners]:
            raise InterpError(
                f"layer {strange[0]} has no windows of its own; "
                f"layers that do: {', '.join(map(str, owners))}"
            )
        return {
            layer: each.moved(-int(self.shift))
            for layer, each in enumerate(model.geometry)
            if layer in chosen or each.entries_from in chosen
        }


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
    layers = [i for i, g in enumerate(model.geometry) if g.stride > 1 and g.entries_from is None]
    if not layers:
        raise InterpError(
            f"{model.cfg.name} has no windows to move, since none of its layers has a stride: "
            "use a compressed model, such as default"
        )
    return layers
