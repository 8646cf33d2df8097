"""The prompts that activations are patched from, and how their positions line up."""

from functools import cached_property

import numpy as np
import pandas as pd

from interp.common.limits import MAX_EXAMPLES
from interp.errors import InterpError
from interp.experiments.attribute.options import Method
from interp.results.base import CLEAN
from interp.runner.local import LocalEvaluator
from interp.tasks.prompts import Prompts, joined

_EXAMPLES_TO_CHOOSE_A_PHASE = 16


class Donors:
    def __init__(self, evaluator: LocalEvaluator, options: Method) -> None:
        self.evaluator, self.options = evaluator, options
        if (options.from_phase or 0) >= evaluator.task.modulus:
            raise InterpError(
                f"from_phase {options.from_phase}: phases are 0-{evaluator.task.modulus - 1}"
            )

    def describe(self) -> dict[str, object]:
        if self.options.donor == "phase":
            return {"donor": "phase", "from_phase": self.phase}
        return {"donor": "value"}

    def of(self, prompts: Prompts) -> Prompts:
        """A donor for each prompt."""
        if self.options.donor == "phase":
            examples, rows = np.unique(prompts.example, return_inverse=True)
            every, *others = joined(self.evaluator.task.groups(examples.tolist()))
            if others:
                raise InterpError("these prompts change length with the phase: use donor value")
            return every[rows * self.evaluator.task.modulus + self.phase]
        return prompts.swapped()

    @cached_property
    def phase(self) -> int:
        """The phase asked for, or else the one with the best log-probability."""
        if self.options.from_phase is not None:
            return self.options.from_phase
        evaluator = self.evaluator
        # A user's items have no others beside them.
        examples = range(min(_EXAMPLES_TO_CHOOSE_A_PHASE, evaluator.task.size or MAX_EXAMPLES))
        batches = evaluator.batches(
            examples, "evaluation" if evaluator.task.items else "calibration"
        )
        rows = pd.concat(evaluator.score(prompts, {CLEAN: ()}) for prompts in batches)
        return int(rows.groupby("phase").logprob.mean().idxmax())


def counterparts(prompts: Prompts, donors: Prompts) -> np.ndarray:
    """[prompt, pos]: where the token with the same role stands in the donor.

    Filler has no role, so it moves with the next token that has one.
    """
    positions = np.arange(prompts.tokens.shape[1])
    found = []
    for filler, donor_filler in zip(prompts.filler, donors.filler, strict=True):
        here, there = positions[~filler], positions[~donor_filler]
        found.append(positions + (there - here)[np.searchsorted(here, positions)])
    return np.clip(found, 0, positions[-1])
