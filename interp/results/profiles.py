"""A profile in words and in JSON, alike for every result that has one."""

from typing import Any

from interp.common.advice import spelled
from interp.common.units import Units
from interp.stats.period import FEWEST_EXAMPLES
from interp.stats.profile import Profile
from interp.stats.resampling import ALPHA
from interp.tasks.options import FEWEST_RECORDS

_FEW_EXAMPLES = 30
_NEAR_LIMIT = 0.05
# By the check, and by whether a period is left after it.
_CHECKS: dict[tuple[str | None, bool], str] = {
    ("refuted", False): "A period showed, and went once the query's phase was varied.",
    ("trend", True): "This allows for a smooth trend in position, and cannot rule out a ripple.",
    ("trend", False): "Position alone may matter: add examples, or double the modulus.",
    ("phases", True): "Phases alone cannot tell that from a trend in position: raw positions can.",
    ("unconfirmed", True): "Position alone could explain it: run the command again to check.",
}


def profile_summary(profile: Profile) -> dict[str, Any]:
    names = ("n", "mean", "gap", "gap_ci", "null_gap", "gap_bound", "p_value", "period")
    return {
        "modulus": len(profile.n),
        "worst_phase": profile.worst,
        "worst": profile.value[profile.worst],
        **{name: getattr(profile, name) for name in (*names, "longer_periods", "period_check")},
    }


def period_words(profile: Profile) -> str:
    if profile.moved_grid:
        return "Moved grid"
    if profile.period is None:
        return "No period detected"
    return f"Period {profile.period}{', unconfirmed' * (profile.period_check == 'unconfirmed')}"


def profile_lines(profile: Profile, units: Units) -> list[str]:
    period = f"{period_words(profile)}."
    if profile.moved_grid:
        period = "A moved grid repeats by construction, so no period is given."
    elif profile.period is None:
        bound = f"{units.number(profile.gap_bound)} {units.difference}"
        period += f" A gap of up to {bound} cannot be ruled out."
        if profile.n.min() < FEWEST_EXAMPLES:
            period += f" A period takes at least {FEWEST_EXAMPLES} examples."
        elif profile.p_value <= ALPHA and profile.period_check is None:
            period += " The phases may differ, or position alone may matter: add examples."
    elif longer := profile.longer_periods:
        period += f" That is a lower bound: {', '.join(map(str, longer))} cannot be ruled out."
    caveat = _CHECKS.get((profile.period_check, profile.period is not None))
    return [
        f"Mean {units.amount(profile.mean)}; worst phase {profile.worst} "
        f"at {units.amount(profile.value[profile.worst])}.",
        f"Gap {units.number(profile.gap)} {units.difference} {units.span(profile.gap_ci)}; "
        f"chance alone gives up to {units.number(profile.null_gap)} (p = {profile.p_value:.2g}).",
        period,
        *([caveat] if caveat else []),
    ]


def cautions(profile: Profile, proportion: bool = True, records: int = 0) -> list[str]:
    """Why a profile may be unable to show a difference. For a suite of ``records``, what helps."""
    found = []
    if (fewest := profile.n.min()) < _FEW_EXAMPLES:
        advice = f"raise {spelled('examples')}" if records else "add examples"
        found.append(
            f"With {fewest} example(s) per phase, only a very large difference can show: {advice}."
        )
    if proportion and profile.value.max() < _NEAR_LIMIT:
        advice = f": try {spelled('metric', 'logprob')}" if records else ""
        if records > FEWEST_RECORDS:
            advice = f": try fewer {spelled('records')}, or {spelled('metric', 'logprob')}"
        found.append(f"Accuracy is too near 0% to show much{advice}.")
    if proportion and profile.value.min() > 1 - _NEAR_LIMIT:
        advice = (
            f": try more {spelled('records')}, or {spelled('metric', 'logprob')}" if records else ""
        )
        found.append(f"Accuracy is too near 100% to show a gap{advice}.")
    return found
