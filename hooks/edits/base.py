"""What an intervention is: a value that prints, pickles and leaves the weights alone.

Its ``model`` is a ``HookedModel``. That holds interventions, so its type is not imported here.
"""

import operator
from abc import ABC, abstractmethod
from dataclasses import Field, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np

from interp.errors import InterpError
from interp.hooks.edits.writing import Edit
from interp.hooks.model import digests
from interp.kernels.geometry import Geometry


class Intervention(ABC):
    """An edit that depends only on the tensor at hand and on where in the prompt it stands.

    It can therefore be applied to a prompt piece by piece, which a plain hook cannot. One that
    looks at several positions at once sets ``whole_passes = True`` in its class.
    """

    whole_passes: ClassVar[bool] = False
    # Whether it does the same to every prompt of a batch, wherever that ends.
    is_uniform: ClassVar[bool] = False

    @abstractmethod
    def edits(self, model: Any) -> dict[str, Edit]:
        """Site name to edit. An edit returns a new tensor. Raises if the model does not fit."""

    def layer_geometries(self, model: Any) -> dict[int, Geometry]:
        """Layer to the geometry that replaces its own. Its window and its block must stay."""
        return {}

    @property
    def reach(self) -> int | None:
        """How many final positions it changes; ``None`` if it may change any."""
        return None

    def describe(self) -> str:
        """What a result records: the class's name, its plain fields, and a digest of its other
        values. It says nothing of the class's code."""
        values, shown = digests.attributes(self), []
        declared: tuple[Field, ...] = fields(self) if is_dataclass(self) else ()
        for name in (each.name for each in declared if each.repr):
            if isinstance(value := values[name], np.generic):
                value = value.item()
            if digests.is_plain(value):
                del values[name]
                shown.append(f"{name}={value!r}")
        call = f"{type(self).__name__}({', '.join(shown)})"
        return f"{call} with values {digests.digest_value(values)[:16]}" if values else call


class GeometryEdit(Intervention):
    """It edits no site."""

    is_uniform = True

    def edits(self, model: Any) -> dict[str, Edit]:
        return {}


def require_intervention(given: object) -> None:
    if isinstance(given, Intervention):
        return
    name = getattr(given, "__name__", None)
    if isinstance(given, type) and issubclass(given, Intervention):
        raise InterpError(f"{name} is a class, not an intervention: call it, as in {name}(...)")
    raise InterpError(
        f"{name or f'this {type(given).__name__}'} is not an intervention: give one such as "
        "interp.ZeroHead(12, 3), or subclass interp.Intervention; for a plain function, use "
        "model.hooks(...)"
    )


def require_whole(intervention: Intervention, name: str, advice: str = "") -> None:
    try:
        operator.index(value := getattr(intervention, name))
    except TypeError:
        kind = type(intervention).__name__
        raise InterpError(f"{kind}: {name} is {value!r}, not a whole number{advice}") from None


def check_last(last: int | None) -> None:
    if last is not None and (not hasattr(last, "__index__") or last < 1):
        raise InterpError(f"last={last}: give at least 1, or None for every position")
