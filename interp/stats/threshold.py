"""How many examples it takes to tell a gap from a limit."""

import numpy as np

from interp.stats.profile import Profile
from interp.stats.resampling import ALPHA, DRAWS, Array


def examples_to_decide(profile: Profile, table: Array, limit: float, most: int) -> int | None:
    """About how many in all would put the gap's interval on one side of ``limit``, if the true gap
    is as observed, or zero where the interval allows that. ``None`` if ``most`` would not."""
    examples, phases = table.shape
    whole = table[np.isfinite(table).all(axis=1)]
    spread = 0.5
    if len(whole) > 1:
        residual = whole - whole.mean(axis=0) - whole.mean(axis=1, keepdims=True) + whole.mean()
        spread = np.sqrt((residual**2).sum() / ((len(whole) - 1) * (phases - 1)))
    ranges = np.ptp(np.random.default_rng(0).normal(size=(DRAWS, phases)), axis=1)
    n = np.arange(examples + 1, most + 1)
    margin = np.quantile(ranges, 1 - ALPHA) * np.hypot(spread / np.sqrt(n), 1 / n)
    if profile.gap_ci[0] == 0 and profile.p_value > ALPHA:
        enough = n[ranges.mean() * spread / np.sqrt(n) + margin <= limit]
    else:
        enough = n[margin < abs(profile.gap - limit)]
    return int(enough[0]) if len(enough) else None
