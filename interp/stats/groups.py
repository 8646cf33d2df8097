"""Whether a group of channels keeps to some phases more than random groups of its size do.

If a channel's slot says nothing of its part in recall, the true division of the channels is one
more random division. So its rank among those is an exact test, even if examples share a haystack.
"""

import numpy as np

from interp.stats.resampling import Array, p_value

# Added to each spread, so that differences too small to matter do not set the threshold.
_LEAST_SPREAD = 0.01


def beyond_random(clean: Array, losses: Array) -> Array:
    """[group, phase]: p-values, adjusted for all groups and phases (Westfall and Young's maximum).

    Args:
        clean: [phase]; the probability of the right answer.
        losses: [division, group, phase]; how much of that a knockout takes. The first division is
            the true one, and the others are random.
    """
    # A group that only matters more would take the same share at every phase.
    excess = losses - losses.sum(axis=2, keepdims=True) * clean / max(clean.sum(), 1e-300)
    scores = (excess - excess.mean(axis=0)) / np.hypot(excess.std(axis=0), _LEAST_SPREAD)
    scores = np.where((losses > 0) & (excess > 0), scores.clip(min=0), 0)
    largest = scores[1:].max(axis=(1, 2), initial=0)
    return np.array([[p_value(score, largest) for score in row] for row in scores[0]])
