"""The prompts that ``interp.filler`` uses when it is given none: text, answer and rival."""

from interp.tasks.words import ANIMALS, NAMES

# The right digit is stated far above. The commoner format pulls the other way.
CODE = (
    """import numpy as np

# Weights are stored as INT4: two to a byte, with one scale for each row.
LOWEST, HIGHEST = -7, 7


def row_scales(weights):
    peaks = np.abs(weights).max(axis=1, keepdims=True)
    return np.maximum(peaks, 1e-12) / HIGHEST


def to_levels(weights, scales):
    return np.clip(np.rint(weights / scales), LOWEST, HIGHEST).astype(np.int8)


def pack(levels):
    nibbles = levels.view(np.uint8) & 0x0F
    return nibbles[:, 0::2] | (nibbles[:, 1::2] << 4)


def quantise(weights):
    if weights.shape[1] % 2:
        raise ValueError("rows must have an even length to be stored as INT""",
    "4",
    "8",
)

# For the lab models, which know only animals, names and a full stop.
WORDS = (
    " ".join([*(f"{ANIMALS[i]} {NAMES[i]}" for i in range(16)), *"." * 24, ANIMALS[6]]),
    NAMES[6],
    NAMES[7],
)
