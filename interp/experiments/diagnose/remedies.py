"""What mends a weak phase?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from interp.common.advice import either, spelled
from interp.common.units import Units
from interp.experiments.compare.each.result import Alternatives
from interp.experiments.diagnose.answers import Answer, phases_named, rough
from interp.options.command_line import quoted
from interp.results.base import CLEAN
from interp.results.measure import Measurement, against_first
from interp.stats.contrast import changes_by_phase
from interp.stats.profile import Profile, paired_profile
from interp.stats.resampling import Array

STEPS = ("trial", "remedies", "before", "averaged")
GRIDS, AVERAGE, AHEAD, BUDGET, READS = "extra grids", "averaging", "ahead", "budget", "reads"
# What each kind does, and what it takes in time.
_KINDS = {
    GRIDS: ("{label}, which also pools shifted windows", "one pass, with more windows to pool"),
    AVERAGE: (
        "Averaging over {passes} shifted copies of a prompt",
        "{passes} passes in place of 1",
    ),
    AHEAD: ("{label}, which keeps the end of a fact with its start", "the same time"),
    BUDGET: ("{label}, which drops less", "one pass, with more tokens to read"),
    READS: ("{label}, which reads twice as much of the cache", "one pass, with more to read"),
}
_COLUMNS = ("worst", "change", "mean", "change", "largest loss", "cache", "passes")
_MOST_PASSES = 16
# A cheaper candidate is taken if its gain is within this share of the best one's.
_NEARLY = 0.2


@dataclass(frozen=True)
class Remedy:
    """One row of the last step, on examples that had no part in choosing it.

    Attributes:
        name: As in ``compare``. ``label`` is shorter, and ``call`` is what ``--with`` takes.
        cache_ratio: Its cache over that of the model as it is. ``None`` for a server.
        change: Of the ``worst`` phase, the ``mean`` and the ``gap``; paired, as are all changes.
    """

    name: str
    label: str
    kind: str
    call: str | None
    profile: Profile
    cache_per_token: float | None
    cache_ratio: float | None
    passes: int
    change: Mapping[str, float]
    change_ci: Mapping[str, Array]
    change_by_phase: Array
    change_by_phase_ci: Array

    @property
    def worst(self) -> float:
        return float(self.profile.value.min())

    @property
    def mean(self) -> float:
        return self.profile.mean

    @property
    def helps(self) -> bool:
        """The mean must rise too, since evening the phases out is no cure."""
        return self.raises("worst") and self.raises("mean")

    def raises(self, summary: str) -> bool:
        return bool(self.change_ci[summary][0] > 0)

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "profile"}
        levels = {"value": self.profile.value, "ci": self.profile.ci}
        return fields | levels | {x: getattr(self, x) for x in ("worst", "mean", "helps")}


def copies_to_average(profile: Measurement) -> int | None:
    """A whole period and stride, where prompts can be shifted and their probabilities are known."""
    manifest = profile.manifest
    stride = min((x.stride for x in manifest.geometry if x.stride > 1), default=1)
    copies = math.lcm(profile.period or manifest.modulus, stride)
    can_shift = manifest.task_kind != "items" and manifest.identity.task["name"] != "codes"
    return copies if can_shift and profile._has_probabilities and copies <= _MOST_PASSES else None


def cheapest_good(trial: Alternatives, kinds: Sequence[str]) -> list[int]:
    """For each of the candidates' ``kinds``, the smallest cache that does nearly as well as any."""
    scores = np.array([x.mean + x.value.min() for x in trial.profiles.values()])
    gains, sizes = scores[-len(kinds) :] - scores[-len(kinds) - 1], trial._sizes[-len(kinds) :]
    chosen = []
    for kind in dict.fromkeys(kinds):
        own = [i for i, each in enumerate(kinds) if each == kind]
        best = gains[own].max()
        good = [i for i in own if gains[i] >= best - _NEARLY * abs(best)]
        chosen.append(min(good, key=lambda i: (sizes[i], -gains[i])))
    return chosen


def judged(parts: Mapping[str, Any], tried: Sequence[Mapping[str, Any]]) -> list[Remedy]:
    """The model as it is, each remedy that was ``tried``, and under a scheme the dense model."""
    if not tried:
        return []
    about = [{"kind": "", "label": "as it is", "call": None}, *tried]
    if "remedies" in parts:
        result = parts["remedies"]
        scores, sizes, names = result._scores, result._sizes, result._names
        passes = [row["passes"] for row in result._rows]
    else:
        result = parts["averaged"]
        scores = np.stack([parts[x]._table(CLEAN) for x in ("before", "averaged")], axis=1)
        scores = np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, scores)
        sizes, names = [None, None], [x["label"] for x in about]
        passes = [1, result._settings["average"]]
    order = [*range(len(names))]
    if len(names) > len(about):
        about, order = [*about, {**about[0], "label": "no scheme"}], [*order[1:], 0]
    scores, units, haystacks = scores[:, order], result._units, result._haystacks
    effects = changes_by_phase(scores, units.proportion, haystacks)
    change, ci = (np.insert(x, 0, 0, axis=0) for x in (effects.change, effects.change_ci))
    return [
        Remedy(
            names[row],
            **about[i],
            profile=paired_profile(scores[:, i], units.proportion, haystacks=haystacks),
            cache_per_token=sizes[row],
            cache_ratio=sizes[row] / sizes[order[0]] if sizes[order[0]] else None,
            passes=passes[row],
            **contrast,
            change_by_phase=change[i],
            change_by_phase_ci=ci[i],
        )
        for i, (row, contrast) in enumerate(
            zip(order, against_first(scores, units, haystacks), strict=True)
        )
    ]


def cheapest_help(remedies: Sequence[Remedy]) -> Remedy | None:
    """By passes, and then by the cache."""
    helpful = (x for x in remedies if x.helps)
    return min(helpful, key=lambda x: (x.passes, x.cache_ratio or 1, -x.worst), default=None)


def how_to_use(remedy: Remedy) -> str:
    if remedy.kind == AVERAGE:
        return spelled("average", remedy.passes)
    if remedy.call is None:
        return f"set {remedy.label} in your scheme"
    return either(f"--with {quoted(remedy.call)}", f"interventions={remedy.call!r}")


def third_answer(rows: Sequence[Remedy], profile: Measurement) -> Answer:
    question, units = "What mends it?", rough(profile._units)
    if not rows:
        why = (
            "Averaging takes probabilities, on a suite or a text. The others take a local model "
            "that pools or drops."
        )
        return Answer(question, "No remedy was tried.", [why], STEPS)
    remedies = [x for x in rows if x.kind]
    heading = f"on {rows[0].profile.n.max()} other examples"
    table = [[heading, *_COLUMNS], *(_cells(row, units) for row in rows)]
    rule = "raises both the worst phase and the mean, by the [95% intervals]"
    if (best := cheapest_help(remedies)) is None:
        lines = [f"None {rule}."]
        if any(x.raises("worst") for x in remedies):
            lines.append("Lifting the worst phase at the cost of the others is no cure.")
        return Answer(question, "Nothing that was tried.", lines, STEPS, table)
    answer, time = (words.format(**vars(best)) for words in _KINDS[best.kind])
    cache = f"{best.cache_ratio:.2f} times the" if best.cache_ratio not in (None, 1) else "the same"
    others = "No phase detectably loses."
    if len(losing := np.flatnonzero(best.change_by_phase_ci[:, 1] < 0)):
        phase = losing[best.change_by_phase[losing].argmin()]
        before, after = (units.amount(x.profile.value[phase]) for x in (rows[0], best))
        answer += f", at a cost to {phases_named(losing.tolist())}"
        others = f"Phase {phase} falls from {before} to {after}."
    instead = ", in place of your scheme" * (
        len(rows) > 1 + len(remedies) and best.call is not None
    )
    lines = [
        f"It is the cheapest here that {rule}.",
        f"It takes {cache} cache, and {time}. {others}",
        f"To use it: {how_to_use(best)}{instead}",
    ]
    return Answer(question, f"{answer}.", lines, STEPS, table)


def _cells(row: Remedy, units: Units) -> list[str]:
    worst, mean = (units.change(row.change[x], row.change_ci[x]) for x in ("worst", "mean"))
    phase = row.change_by_phase.argmin()
    loss = row.change_by_phase[phase]
    lost = f"{units.number(loss)} at phase {phase}" if float(units.number(loss)) < 0 else "none"
    worst, mean, lost = (worst, mean, lost) if row.kind else ("", "", "")
    cache = "-" if row.cache_ratio is None else f"{row.cache_ratio:.2f}x"
    levels = map(units.amount, (row.worst, row.mean))
    return [row.label, next(levels), worst, next(levels), mean, lost, cache, str(row.passes)]
