"""The results that the claims are judged on."""

from dataclasses import dataclass

from interp.results.cycling import Cycling
from interp.results.gating import Gates
from interp.results.measurement import Measurement
from interp.results.specialization import Specialization
from interp.results.theory import Descent


@dataclass(frozen=True)
class Evidence:
    """Unless it is by model name, each result is on the reference."""

    profiles: dict[str, Measurement]
    in_sequence: Measurement
    specialization: dict[str, Specialization]
    gates_at_start: Gates
    gates: Gates
    cycling: Cycling
    theory: Descent
