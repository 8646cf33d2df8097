"""One plain sentence on what an intervention did."""

import numpy as np

from interp.common.units import Units
from interp.stats.effects import Effects
from interp.stats.resampling import ALPHA, Array, p_value, shuffled_means

_NAMED_PHASES = 4
# With fewer examples, a sign test cannot reach 5%.
_FEWEST_TO_TEST = 6
_VISIBLE = 0.005


def describe_effect(
    subject: str, effects: Effects, index: int, differences: Array, units: Units
) -> str:
    """Describe row ``index`` of ``effects``, whose ``differences`` are [example, phase].

    An effect that is significant at one phase and not at another need not differ between them,
    so phases are named only if a test of that difference passes too.
    """
    change = effects.change[index]

    def size(value: float) -> str:
        return f"{units.number(abs(value))} {units.difference}"

    def verb(value: float) -> str:
        return "costs" if value < 0 else "gains"

    moved = np.flatnonzero(np.abs(change) >= _VISIBLE)
    if not effects.detected[index] and len(differences) < _FEWEST_TO_TEST and len(moved):
        peak = int(np.abs(change).argmax())
        return (
            f"{subject} changes the score at {len(moved)} phase(s); at phase {peak} it "
            f"{verb(change[peak])} {size(change[peak])}. That holds for these {len(differences)} "
            "example(s), which are too few to test."
        )
    if not effects.detected[index]:
        bound = np.abs(effects.change_ci[index]).max()
        return f"{subject} has no detectable effect (every interval lies within {size(bound)})."
    mean = effects.mean_change[index]
    average = f"{subject} {verb(mean)} {size(mean)} on average"
    if p_value(float(change.var()), shuffled_means(differences).var(axis=1)) > ALPHA:
        return f"{average}, with no detectable difference between phases."
    phases = sorted(np.flatnonzero(effects.significant[index]), key=lambda p: change[p])
    if not 0 < len(phases) <= min(_NAMED_PHASES, len(change) - 1):
        peak = int(np.abs(change).argmax())
        return f"{average}, unevenly: at phase {peak} it {verb(change[peak])} {size(change[peak])}."
    parts, said = [], ""
    for phase in phases:
        word = verb(change[phase])
        parts.append(f"{'' if word == said else f'{word} '}{size(change[phase])} at phase {phase}")
        said = word
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"{subject} {listed}; no other phase changes detectably."
