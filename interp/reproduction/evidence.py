"""The results that the claims are judged on, and how they are measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from interp.common.files import PathLike
from interp.experiments.cycle.job import cycle_gates
from interp.experiments.cycle.result import Cycling
from interp.experiments.gates.job import analyse_gates
from interp.experiments.gates.result import Gates
from interp.experiments.measure.job import measure_phases
from interp.experiments.specialize.job import find_specialists
from interp.experiments.specialize.result import Specialization
from interp.experiments.theory.job import train_idealised
from interp.experiments.theory.result import Descent
from interp.reproduction.family import CONTROL, MODULUS, REFERENCE
from interp.reproduction.swap import measure_swapped
from interp.results.measure import Measurement

# The swap test pools the phases, so it takes fewer examples.
_SWAPPED_ONE_IN = 4


@dataclass(frozen=True)
class ReferenceEvidence:
    """Unless it is by model name, each result is on the reference."""

    profiles: dict[str, Measurement]
    swapped: dict[str, Measurement]
    in_sequence: Measurement
    specialization: dict[str, Specialization]
    gates_at_start: Gates
    gates: Gates
    cycling: Cycling


@dataclass(frozen=True)
class Evidence(ReferenceEvidence):
    theory: Descent


@dataclass(frozen=True)
class Evaluation:
    """One draw of examples, and the folder for what is measured on it."""

    examples: int
    seed: int
    folder: Path | None = None
    device: Any = None

    def profile(self, name: str, model: PathLike) -> Measurement:
        return measure_phases(model, **self._options(f"measure-{name}"), modulus=MODULUS)

    def swapped(self, name: str, model: PathLike) -> Measurement:
        fewer = {"examples": -(-self.examples // _SWAPPED_ONE_IN), "modulus": MODULUS}
        return measure_swapped(model, **self._options(f"swap-{name}") | fewer)

    def specialization(self, name: str, model: PathLike) -> Specialization:
        return find_specialists(model, **self._options(f"specialize-{name}"))

    def reference(
        self,
        model: PathLike,
        start: PathLike,
        profiles: dict[str, Measurement],
        swapped: dict[str, Measurement],
        control: Specialization,
    ) -> ReferenceEvidence:
        """``start`` is the same model before training."""
        spaced = {"modulus": MODULUS, "padding": "in-sequence"}
        return ReferenceEvidence(
            profiles=profiles,
            swapped=swapped,
            in_sequence=measure_phases(model, **self._options("in-sequence"), **spaced),
            specialization={REFERENCE: self.specialization(REFERENCE, model), CONTROL: control},
            gates_at_start=analyse_gates(start, knockouts=False, **self._options("gates-at-start")),
            gates=analyse_gates(model, knockouts=False, **self._options("gates")),
            cycling=cast(Cycling, cycle_gates(model, **self._options("cycle"))),
        )

    def whole(
        self,
        models: Mapping[str, PathLike],
        profiles: dict[str, Measurement],
        swapped: dict[str, Measurement],
    ) -> Evidence:
        control = self.specialization(CONTROL, models[CONTROL])
        model = models[REFERENCE]
        reference = self.reference(model, f"{model}/step-0", profiles, swapped, control)
        out = self.folder and self.folder / "theory"
        theory = train_idealised(runs=self.examples, seed=self.seed, out=out, progress=False)
        return Evidence(**vars(reference), theory=theory)

    def _options(self, name: str) -> dict[str, Any]:
        out = self.folder and self.folder / name
        shared = {"examples": self.examples, "seed": self.seed, "device": self.device}
        return shared | {"out": out, "progress": False}
