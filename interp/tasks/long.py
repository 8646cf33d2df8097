"""The positions of the paper's 128K suite, and the same design at other lengths."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from interp.tasks import balance
from interp.tasks.needles import NeedleSuite

LENGTH = 128_000
TOKENS_PER_RECORD = 8
EXAMPLES = 256
QUESTIONS = 32

# For residues 0 to 4 mod 8: how many of 256 prompts have 8 + r, 16 + r, ... of the 48 movable
# filler tokens before the key (Zhu et al., arXiv:2609.36322). The other residues mirror these.
_COUNTS = (
    (1, 52, 150, 52, 1),
    (2, 68, 146, 40),
    (4, 84, 140, 28),
    (7, 101, 129, 19),
    (12, 116, 116, 12),
)


@dataclass(frozen=True)
class LongSuite(NeedleSuite):
    """The record that is asked for stands in the middle, and the reply is generated.

    This is the bare layout, for a model that cannot be told what to do: no instruction, the middle
    record, and its key for a question.
    """

    strata: ClassVar[int] = EXAMPLES
    reply_tokens: ClassVar[int] = 8

    @property
    def name(self) -> str:
        return "128k"

    @property
    def target(self) -> int:
        return self.records // 2

    @property
    def fixed_filler(self) -> tuple[int, int]:
        """The filler before the key and after it that is there at every phase."""
        movable = balance.usual_filler(self.modulus)
        lead = (self.length - movable) // 2 // self.modulus * self.modulus - self.before_key
        lead = min(max(lead, 0), self.filler - movable)
        return lead, self.filler - movable - lead

    @property
    def _least_filler(self) -> int:
        return balance.usual_filler(self.modulus)

    @cached_property
    def _offsets(self) -> np.ndarray:
        movable = balance.usual_filler(self.modulus)
        if self.modulus == 8:
            weights = np.zeros(movable + 1)
            for residue, counts in enumerate(_COUNTS):
                offsets = 8 + residue + 8 * np.arange(len(counts))
                weights[offsets] = weights[movable - offsets] = counts
        else:
            weights = balance.offset_distribution(movable, self.modulus)
        return np.pad(weights / weights.sum(), self.fixed_filler)
