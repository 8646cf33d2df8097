"""A press of kvpress as a scheme. Importing kvpress patches transformers, so this module does not.

``hooks/adapters/pressing.py`` runs it.
"""

import copy
import inspect
import math
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any

import numpy as np
from torch import nn

from interp.errors import InterpError
from interp.hooks.edits.schemes import Cut, Scheme
from interp.hooks.model import digests
from interp.kernels.geometry import Geometry

# The fields in which kvpress's presses state a grid, and whether it starts at the first token.
_GRIDS = {
    "chunk_length": True,
    "local_window_size": True,
    "chunk_size": False,
    "lag_size": False,
    "block_size": False,
}


@dataclass(frozen=True, repr=False, eq=False)
class Press(Scheme):
    """Run a press of kvpress around the model's own forward pass, as kvpress's pipeline does.

    The model is then a black box, with no sites.

    Attributes:
        press: Such as ``kvpress.SnapKVPress(0.5)``, or one of your own. It is copied.
        cut: As for ``ChunkKV``. The press sees the tokens before it.
        download: Whether the press may fetch what it needs, such as trained weights.
    """

    press: Any
    cut: Cut = field(default="prompt", kw_only=True)
    download: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not _is_press(self.press):
            raise InterpError(
                f"Press takes a press of kvpress, as in Press(SnapKVPress(0.5)), and not "
                f"{self.press!r:.80}"
            )
        self._require()
        object.__setattr__(self, "press", copied(self.press))

    @property
    def parts(self) -> list[Any]:
        """The press, and all those inside it."""
        return list(_parts(self.press))

    @property
    def is_custom(self) -> bool:
        """Whether a user's class takes part, of which we know nothing."""
        return not all(map(_is_theirs, map(type, self.parts)))

    @property
    def stride(self) -> int:
        """After how many tokens the grids that its fields state repeat; 1 if they state none."""
        return math.lcm(*(size for size, _ in self._grids))

    @property
    def finest(self) -> int:
        """The shortest chunk of those grids."""
        return min((size for size, _ in self._grids), default=1)

    @property
    def is_aligned(self) -> bool:
        """Whether its chunks are known to start at the multiples of its stride."""
        return self._grids <= {(self.stride, True)}

    @property
    def drifts(self) -> bool:
        """Whether a grid starts where the budget ends, and so moves with the prompt's length."""
        return any(hasattr(part, "block_size") for part in self.parts)

    @property
    def _grids(self) -> set[tuple[int, bool]]:
        stated = ((getattr(x, name, None), name) for x in self.parts for name in _GRIDS)
        return {(x, _GRIDS[name]) for x, name in stated if isinstance(x, int) and x > 0}

    def require_choice(self, geometry: Geometry, cut: int) -> None:
        if cut < 1:
            raise InterpError("Press: no token stands before the cut: cut later")

    def layer_geometries(self, model: Any) -> dict[int, Geometry]:
        self._require_fit(model)
        if model.heads.recurrent or model.cfg.keys_from:
            raise InterpError(
                f"a press needs every layer to have its own keys, and some of {model.cfg.name}'s "
                "are recurrent or read another's: use ChunkKV or Quest"
            )
        if model.interventions:
            raise no_sites(type(model.interventions[0]).__name__)
        grid = {"window": self.stride, "stride": self.stride, "index_only": True}
        return {i: replace(layer, **grid) for i, layer in enumerate(model.geometry)}

    def describe(self) -> str:
        values = [x for part in self.parts for x in _unshown(part)]
        if not (values or self.is_custom):
            return repr(self)
        return f"{self!r} with values {digests.digest_value(values)[:16]}"

    def __repr__(self) -> str:
        return _written(self)


def no_sites(needed_by: str) -> InterpError:
    return InterpError(
        f"{needed_by} needs the model's sites, and under a press it is a black box: measure, "
        "audit, filler, compare and generate take a press alone; ChunkKV and Quest have sites"
    )


def copied(press: Any) -> Any:
    """A press edits itself as it runs. Any network that it holds is shared."""
    held = (x for part in _parts(press) for x in vars(part).values() if isinstance(x, nn.Module))
    return copy.deepcopy(press, {id(x): x for x in held})


def _is_theirs(kind: type) -> bool:
    return kind.__module__.startswith("kvpress.")


def _is_press(value: Any) -> bool:
    return any(x.__name__ == "BasePress" and _is_theirs(x) for x in type(value).__mro__)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from (part for each in value for part in _parts(each))
    elif _is_press(value):
        yield value
        yield from _parts([*vars(value).values()])


def _differs(value: Any, default: Any) -> bool:
    return not (digests.is_plain(value) and value == default)


def _shown(value: Any) -> dict[str, Any]:
    """The arguments that would make it, as far as they can be written and are not the defaults."""
    takes = inspect.signature(type(value)).parameters
    held = {name: getattr(value, name) for name in takes if hasattr(value, name)}
    return {k: x for k, x in held.items() if _is_literal(x) and _differs(x, takes[k].default)}


def _unshown(press: Any) -> list[tuple[str, Any]]:
    """Whatever else may decide what it does. Of kvpress's own classes, only their fields do."""
    values, takes = vars(press), inspect.signature(type(press)).parameters
    if _is_theirs(type(press)):
        defaults = {x.name: x.default for x in fields(press) if x.default is not MISSING}
        values = {k: x for k, x in values.items() if k in defaults and _differs(x, defaults[k])}
    return [(name, x) for name, x in values.items() if not (name in takes and _is_literal(x))]


def _is_literal(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_literal, value))
    return _is_press(value) or digests.is_plain(value) or isinstance(value, np.generic)


def _written(value: Any) -> str:
    """As ``--with`` reads it."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_written, value))}]"
    if not (_is_press(value) or isinstance(value, Press)):
        return repr(value.item() if isinstance(value, np.generic) else value)
    first = next(iter(inspect.signature(type(value)).parameters), None)
    texts = (
        _written(x) if name == first and _is_press(x) else f"{name}={_written(x)}"
        for name, x in _shown(value).items()
    )
    return f"{type(value).__name__}({', '.join(texts)})"
