"""The results that the claims are judged on."""

from dataclasses import dataclass

from interp.results.cycle import Cycling
from interp.results.gates import Gates
from interp.results.measure import Measurement
from interp.results.specialize import Specialization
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
