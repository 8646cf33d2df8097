"""Names of what a path ends in: ``L12H3.v``, ``L12MLP`` or ``logits``."""

from typing import NamedTuple

from interp.common.heads import Mlp, Part, parse_parts
from interp.errors import InterpError

LOGITS = "logits"
HEAD_INPUTS = ("q", "k", "v", "gate")
_SPELLINGS = {"query": "q", "key": "k", "value": "v"}


class Receiver(NamedTuple):
    """``input`` is one of a head's, ``mlp``, or with no ``part``, ``logits``."""

    part: Part | None
    input: str

    def __str__(self) -> str:
        return (
            f"{self.part}.{self.input}" if self.input in HEAD_INPUTS else str(self.part or LOGITS)
        )


def parse_part(text: str) -> Part:
    part, *others = parse_parts(text)
    if others:
        raise InterpError(f"{text!r}: a path has one head, layer or MLP at each end")
    return part


def parse_receivers(text: str) -> list[Receiver]:
    """A head alone stands for its query, key and value."""
    name, dot, given = text.strip().lower().partition(".")
    if (name, dot) == (LOGITS, ""):
        return [Receiver(None, LOGITS)]
    part, given = parse_part(name.upper()), _SPELLINGS.get(given, given)
    if dot and (isinstance(part, Mlp) or given not in HEAD_INPUTS):
        raise InterpError(f"{text!r}: write L12H3.q, .k, .v or .gate, or L12MLP, or logits")
    return receivers_of(part) if not dot else [Receiver(part, given)]


def receivers_of(part: Part) -> list[Receiver]:
    return [
        Receiver(part, each) for each in (["mlp"] if isinstance(part, Mlp) else HEAD_INPUTS[:3])
    ]


def path_name(sender: Part, receiver: Receiver) -> str:
    return f"{sender} -> {receiver}"
