"""Letting prompts of different lengths share passes, which are dear if they fetch the weights.

A job is a generator. It yields each pass that it needs, and is sent what was read from the logits.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.interventions import Quantise
from interp.hooks.model.core import Core
from interp.kernels.past import Piece

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Work:
    """``read`` gets the logits of each piece that keeps any. The pieces were made ``under`` these
    interventions, beyond those in force."""

    pieces: Sequence[Piece]
    read: Callable[[Tensor], Tensor] = lambda logits: logits
    under: Sequence[Intervention] = ()


Passes: TypeAlias = Generator[Work, list[Tensor], Outcome]


def together(model: Core, jobs: Sequence[Passes[Outcome]]) -> list[Outcome]:
    """What the jobs return. The next passes of all of them go through the model as one."""
    outcomes: dict[int, Outcome] = {}
    waiting: dict[int, Work] = {}

    def resume(number: int, found: list[Tensor] | None) -> None:
        try:
            waiting[number] = next(jobs[number]) if found is None else jobs[number].send(found)
        except StopIteration as done:
            outcomes[number] = done.value

    for number in range(len(jobs)):
        resume(number, None)
    while waiting:
        settings = {number: _settings(model, each.under) for number, each in waiting.items()}
        first = min(waiting)
        sharing = {n: waiting.pop(n) for n in sorted(settings) if settings[n] == settings[first]}
        pieces = [(n, piece) for n, each in sharing.items() for piece in each.pieces]
        found: dict[int, list[Tensor]] = {number: [] for number in sharing}
        with model.intervene(*sharing[first].under):
            owners = [number for number, piece in pieces if piece.keep]
            every = model.compute_pieces([piece for _, piece in pieces])
            for number, logits in zip(owners, every, strict=True):
                found[number].append(sharing[number].read(logits))
        for number in sharing:
            resume(number, found.pop(number))
    return [outcomes[number] for number in range(len(jobs))]


def alone(model: Core, job: Passes[Outcome]) -> Outcome:
    return together(model, [job])[0]


def _settings(model: Core, under: Sequence[Intervention]) -> list[object]:
    """What interventions decide for a whole pass. Their edits travel with the pieces."""
    with model.intervene(*under):
        # As text, since geometries that differ only in their top-k compare equal.
        return [repr(model.geometry), model.scheme, *(x for x in under if isinstance(x, Quantise))]
