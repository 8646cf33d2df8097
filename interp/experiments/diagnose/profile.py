"""Is there a weak phase?"""

import numpy as np

from interp.common.advice import spelled
from interp.experiments.diagnose.answers import Answer, phases_named, rough
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.stats.resampling import ALPHA

_MOST_SHOWN = 24


def weak_phases(result: Measurement) -> list[int]:
    """Those nearer the worst than the best, if the phase detectably matters.

    Where the text moves, a gap may come from position alone, so it takes a period. Under a moving
    grid, the gap and the cost of straddling each get half of the 5%.
    """
    profile = result._clean
    differs = profile.p_value <= ALPHA / 2 if profile.moved_grid else profile.period is not None
    if not (differs or straddling_costs(result)):
        return []
    behind = profile.value.max() - profile.value
    is_weak = behind > max(profile.gap / 2, profile.null_gap)
    return sorted({profile.worst, *np.flatnonzero(is_weak).tolist()})


def straddling_costs(result: Measurement) -> bool:
    straddles = result._straddles(CLEAN)
    return straddles is not None and bool(straddles.to_dict()["straddle_cost_ci"][0] > 0)


def first_answer(result: Measurement) -> Answer:
    profile, units, weak = result._clean, result._units, weak_phases(result)
    lines = [
        f"The gap from best to worst is {units.number(profile.gap)} {units.difference}; "
        f"chance alone gives up to {units.number(profile.null_gap)}."
    ]
    if weak and profile.p_value > ALPHA:
        lines.append("What shows it is the cost of straddling, below, and not that gap.")
    if not weak:
        bound = f"{units.number(profile.gap_bound)} {units.difference}"
        is_file = result.manifest.task_kind == "items"
        advice = "add items" if is_file else f"raise {spelled('examples')}"
        lines.append(f"A true gap of up to {bound} could still hide. To narrow that, {advice}.")
        if profile.p_value <= ALPHA:
            why = "is too weak to go on" if profile.moved_grid else "may come from position alone"
            lines.append(f"The gap (p = {profile.p_value:.2g}) {why}.")
    table = [
        ["phase", *map(str, range(len(profile.value)))],
        [units.label, *map(rough(units).number, profile.value)],
    ]
    return Answer(
        "Is there a weak phase?",
        f"Yes: {phases_named(weak)}." if weak else "None was detected.",
        lines,
        ["profile"],
        table if len(profile.value) <= _MOST_SHOWN else (),
    )
