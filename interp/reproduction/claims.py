"""Each claim of the paper, and the rule by which our results bear it out or do not."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from interp.common.units import ACCURACY
from interp.experiments.theory.result import Descent
from interp.reproduction.evidence import Evidence, ReferenceEvidence
from interp.reproduction.family import CONTROL, FLAT_CONTROL, MEMBERS, OTHER_SEEDS, REFERENCE
from interp.reproduction.swap import lead, recalls
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.stats.fit import LEAST_SLOPE
from interp.stats.profile import paired_profile, wilson
from interp.stats.resampling import ALPHA, Array, bootstrap_means, interval

number, span = ACCURACY.number, ACCURACY.span


class Outcome(NamedTuple):
    """A claim on one model and one draw of examples."""

    claim: str
    paper: str
    ours: str
    holds: bool


def judge(evidence: Evidence) -> list[Outcome]:
    periods = (
        judge_period(name, evidence.profiles[name], evidence.swapped[name])
        for name in MEMBERS
        if name not in OTHER_SEEDS
    )
    control = evidence.profiles[CONTROL]
    flat = control.period is None and control.p_value > ALPHA and control.mean >= 0.9
    return [
        *periods,
        Outcome(FLAT_CONTROL, "no period; gap 3.1 to 6.1", _profile(control), flat),
        *judge_reference(evidence),
        *judge_idealised(evidence.theory),
    ]


def judge_period(name: str, profile: Measurement, swapped: Measurement) -> Outcome:
    member, recalled = MEMBERS[name], recalls(profile, swapped)
    ours = f"{_profile(profile)}; the swap costs {span(lead(profile, swapped))}"
    return Outcome(
        member.claim,
        f"period {member.stride}; gap {member.gap}",
        ours if recalled else f"{ours}, so no recall",
        recalled and profile.period == member.stride,
    )


def judge_reference(evidence: ReferenceEvidence) -> list[Outcome]:
    """None of these holds on a model that does not recall."""
    rules = (_in_sequence, _one_window, _hidden_worst, _heads, _gates, _cycling)
    outcomes = [outcome for rule in rules for outcome in rule(evidence)]
    if recalls(evidence.profiles[REFERENCE], evidence.swapped[REFERENCE]):
        return outcomes
    return [each._replace(ours=f"{each.ours}; no recall", holds=False) for each in outcomes]


def _profile(result: Measurement) -> str:
    summary = result.to_dict()
    return (
        f"period {summary['period'] or 'none'}; gap {number(summary['gap'])} "
        f"{span(summary['gap_ci'])}; mean {number(summary['mean'])}%"
    )


def _in_sequence(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    spaced = evidence.in_sequence
    yield Outcome(
        "The effect survives in-sequence padding", "period 8", _profile(spaced), spaced.period == 8
    )


def _by_slot(result: Measurement) -> Array:
    """[example, phase mod 8] of the share of right answers."""
    table = result._table(CLEAN, "correct")
    return table.reshape(len(table), -1, MEMBERS[REFERENCE].stride).mean(axis=1)


def _one_window(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    inside = paired_profile(_by_slot(evidence.profiles[REFERENCE])[:, :-1], proportion=False)
    ours = f"without the boundary, gap {number(inside.gap)} {span(inside.gap_ci)}"
    ours += f"; p = {inside.p_value:.2g}"
    yield Outcome("Phases inside one window differ", "they do", ours, inside.p_value <= ALPHA)


def _hidden_worst(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    """A mean hides nothing if it is itself far below the control's."""
    table, control = _by_slot(evidence.profiles[REFERENCE]), evidence.profiles[CONTROL].mean
    draws = bootstrap_means(table)
    shortfall = interval(draws.mean(axis=1) - draws.min(axis=1))
    mean, worst = table.mean(), table.mean(axis=0).min()
    ours = f"mean {number(mean)}% beside the control's {number(control)}%; "
    ours += f"worst {number(worst)}%, which is {number(mean - worst)} {span(shortfall)} points less"
    paper = "mean 59.4% beside the control's 61%; worst 9.9%"
    holds = bool(shortfall[0] >= 0.1 and mean >= control - 0.1)
    yield Outcome("The mean hides the worst phase", paper, ours, holds)


def _heads(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    ours, control = (evidence.specialization[name] for name in (REFERENCE, CONTROL))
    edits = ours.to_dict()["knockouts"]
    costs = []
    for head, phases in ours.specialists.items():
        worst = min(phases, key=edits[head]["change"].__getitem__)
        change, ends = edits[head]["change"][worst], edits[head]["change_ci"][worst]
        costs.append(f"{head} {number(change, True)} {span(ends, True)} at phase {worst}")
    narrow = [phases for phases in ours.specialists.values() if len(phases) <= 3]
    yield Outcome(
        "Heads specialize",
        "heads matter at one to three phases; in the control, equally at all",
        f"{len(costs)} confirmed ({'; '.join(costs)}); {len(control.specialists)} in the control",
        len(narrow) >= 2 and not control.specialists,
    )


def _gates(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    heads = list(evidence.specialization[REFERENCE].specialists)
    gates = [f"{head} {branch}" for head in heads for branch in ("keys", "values")]
    before, after = (
        [result.gates[g] for g in gates] for result in (evidence.gates_at_start, evidence.gates)
    )
    offsets = evidence.gates.to_dict()["key_to_value_offset"]
    following = sum(offsets[head] == 1 for head in heads)
    ours = (
        f"in those heads, {_range(g.static for g in before)} effective slots at the start and "
        f"{_range(g.static for g in after)} at the end; offset +1 in {following} of {len(heads)}"
    )
    formed = all(
        a.kind == "uniform" and b.kind == "static" for a, b in zip(before, after, strict=True)
    )
    claim = "Gates become static, the value one slot after the key"
    holds = bool(heads) and formed and following == len(heads)
    yield Outcome(claim, "in the heads that matter", ours, holds)


def _range(values: Iterable[float]) -> str:
    ordered = sorted(values)
    return f"{ordered[0]:.1f} to {ordered[-1]:.1f}" if ordered else "no"


def _cycling(evidence: ReferenceEvidence) -> Iterator[Outcome]:
    result = evidence.cycling
    shifts = result.to_dict()["shifts"]
    fits = [(shift["r2_without_observed_boundary"] or 0.0, name) for name, shift in shifts.items()]
    least, name = min(fits)
    low, high = result.r2_interval(int(name), without_image=False)
    ours = f"R² {least:.2f} [{low:.2f}, {high:.2f}] to {max(fits)[0]:.2f} over {len(fits)} shifts"
    # R² ignores the size of a move, and a dead model is weak at its boundary too.
    slope = min(shift["slope_ci"][0] or 0.0 for shift in shifts.values())
    moves = slope > LEAST_SLOPE and all(x["follows"] is not False for x in shifts.values())
    ours += f"; slope at least {slope:.2f}"
    claim = "Cycling the gates moves the profile"
    yield Outcome(claim, "R² 0.88 to 1.00", ours, moves and least >= 0.8)

    highest = max(shift["boundary_accuracy"] for shift in shifts.values())
    n = result.manifest.examples
    ends = wilson(np.array([highest * n]), np.array([n]))[0]
    predicted = max(shift["predicted"][-1] for shift in shifts.values())
    ours = f"at most {number(highest)}% {span(ends)}, where up to {number(predicted)}% is predicted"
    holds = moves and highest <= 0.15 and predicted > 0.5
    yield Outcome("The boundary stays weak", "at most 2.9%", ours, holds)


def judge_idealised(theory: Descent) -> Iterator[Outcome]:
    summary = theory.to_dict()
    distinct, shared = (summary["final_loss"][kind] for kind in ("distinct", "shared"))
    ours, holds = "no run of one of the two kinds", False
    if distinct and shared:
        ours = (
            f"final loss {distinct[0]:.3f} to {distinct[1]:.3f} in runs that end so, and "
            f"{shared[0]:.3f} to {shared[1]:.3f} in all others"
        )
        holds = distinct[1] < shared[0]
    yield Outcome(
        "Idealised model: the best gates are one-hot, at distinct phases",
        "so, for a large vocabulary",
        ours,
        holds,
    )
    ours = (
        f"{number(summary['one_hot'])}% of heads one-hot; a phase uncovered in "
        f"{number(summary['uncovered'])}% {span(summary['uncovered_ci'])} of runs"
    )
    holds = summary["one_hot"] >= 0.95 and summary["uncovered_ci"][0] > 0
    yield Outcome(
        "Idealised model: descent ends one-hot, and may leave phases uncovered",
        "so, for a large vocabulary",
        ours,
        holds,
    )
