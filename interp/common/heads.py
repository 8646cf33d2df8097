"""Names such as ``L12H3``, and the query heads that they stand for."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from interp.errors import InterpError

Unit = Literal["kv", "query"]
Reads = Literal["all", "local", "compressed"]
Branch = Literal["both", "keys", "values", "tied", "indexer"]

_NAME = re.compile(r"L([0-9]{1,9})(?:H([0-9]{1,9}))?", re.IGNORECASE)
_MLP = re.compile(r"L([0-9]{1,9}) ?MLP", re.IGNORECASE)
_SLOT = re.compile(r"L([0-9]{1,9})S([0-9]{1,9})?", re.IGNORECASE)


class Head(NamedTuple):
    """One head, or with ``head=None`` all heads of a layer. Both numbers are zero-based."""

    layer: int
    head: int | None = None

    def __str__(self) -> str:
        return f"L{self.layer}" + ("" if self.head is None else f"H{self.head}")


@dataclass(frozen=True)
class Mlp:
    layer: int

    def __str__(self) -> str:
        return f"L{self.layer}MLP"


Part = Head | Mlp


class Slot(NamedTuple):
    """The channels of a layer's entries whose gates prefer a slot. ``None`` is each in turn."""

    layer: int | None = None
    slot: int | None = None

    def __str__(self) -> str:
        return f"L{self.layer}S" + ("" if self.slot is None else str(self.slot))


def parse_slots(text: str) -> tuple[Slot, ...]:
    """Read ``L0S3``, ``L0S3+L0S4``, or the sweeps ``L0S`` and ``slots``. Other names give none."""
    if text == "slots":
        return (Slot(),)
    matches = [_SLOT.fullmatch(part.strip()) for part in text.split("+")]
    if len(matches) > 1 and any(matches) and not all(m and m[2] for m in matches):
        raise InterpError(f"{text!r}: a group of channels goes only with others, as in L0S3+L0S4")
    slots = (Slot(int(m[1]), None if m[2] is None else int(m[2])) for m in matches if m)
    return tuple(dict.fromkeys(slots))


def parse_parts(text: str) -> tuple[Part, ...]:
    """As ``parse_heads``, where a layer's MLP is ``L12MLP``."""
    parts: list[Part] = []
    for name in text.split("+"):
        mlp = _MLP.fullmatch(name.strip())
        parts += [Mlp(int(mlp[1]))] if mlp else parse_heads(name or text)
    return tuple(dict.fromkeys(parts))


def depth(part: Part) -> tuple[int, bool]:
    """A part can reach those of a greater depth."""
    return part.layer, isinstance(part, Mlp)


def parse_heads(text: str) -> tuple[Head, ...]:
    """Read ``L12H3``, a whole layer ``L12``, or several that go together, ``L3H0+L12H3``."""
    matches = [_NAME.fullmatch(part.strip()) for part in text.split("+")]
    if not all(matches):
        raise InterpError(
            f"{text!r} is not a head: write L12H3 for layer 12, head 3 (both from 0), "
            "L12 for the whole layer, or L3H0+L12H3 for several together"
        )
    heads = (Head(int(m[1]), None if m[2] is None else int(m[2])) for m in matches if m)
    return tuple(dict.fromkeys(heads))


def parse_places(where: str | Collection[str]) -> list[Head] | None:
    """The heads and layers of one name or several; ``None`` for ``"all"``."""
    names = [where] if isinstance(where, str) else where
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise InterpError(f'where is {where!r}: give "all", or names such as "L12H3"')
    if not names:
        raise InterpError('where is empty: give "all", or names such as "L12H3"')
    return None if [*names] == ["all"] else [head for x in names for head in parse_heads(x)]


def name_of(heads: Iterable[Part | Slot]) -> str:
    return "+".join(map(str, heads))


@dataclass(frozen=True)
class HeadLayout:
    """A model's heads, and whether a head's number counts KV heads or query heads."""

    n_layers: int
    n_heads: int
    n_kv_heads: int
    unit: Unit
    recurrent: tuple[int, ...] = ()
    # Only if they differ.
    kv_heads_by_layer: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.unit not in get_args(Unit):
            raise InterpError(f"unknown head unit {self.unit!r}: use 'kv' or 'query'")
        if self.unit == "kv" and self.kv_heads_by_layer:
            raise InterpError("this model's layers differ in their KV heads: use the unit 'query'")

    def kv_heads_in(self, layer: int) -> int:
        return self.kv_heads_by_layer[layer] if self.kv_heads_by_layer else self.n_kv_heads

    @property
    def per_layer(self) -> int:
        return self.n_kv_heads if self.unit == "kv" else self.n_heads

    @property
    def layers(self) -> list[int]:
        """Those that have attention heads."""
        return [layer for layer in range(self.n_layers) if layer not in self.recurrent]

    def all(self) -> list[Head]:
        return [Head(layer, h) for layer in self.layers for h in range(self.per_layer)]

    def query_heads(self, head: Head) -> slice:
        """The run of query heads that ``head`` stands for."""
        if not (0 <= head.layer < self.n_layers and 0 <= (head.head or 0) < self.per_layer):
            kind = "KV" if self.unit == "kv" else "query"
            raise InterpError(
                f"{head}: this model has layers 0-{self.n_layers - 1} "
                f"and {kind} heads 0-{self.per_layer - 1}"
            )
        if head.layer in self.recurrent:
            raise InterpError(
                f"{head}: that layer is recurrent, with the site blocks.{head.layer}.recurrent."
                f"hook_z; attention heads are in layers {', '.join(map(str, self.layers))}"
            )
        if head.head is None:
            return slice(0, self.n_heads)
        size = self.n_heads // self.per_layer
        return slice(head.head * size, (head.head + 1) * size)
