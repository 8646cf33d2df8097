"""Why are some phases weak?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from interp.experiments.ablate.result import Ablation
from interp.experiments.attribute.selection.result import FORCED, SelectionEffects
from interp.experiments.compare.answers import is_from_replies
from interp.experiments.diagnose.answers import phases_named, rough
from interp.experiments.diagnose.profile import straddling_costs
from interp.results.base import CLEAN
from interp.results.measure import Measurement
from interp.stats.effects import paired_effects

CAUSE_STEPS = ("layers", "heads", "channels", "selection")
_MOST_NAMED = 4


@dataclass
class Cause:
    """What the steps found.

    Attributes:
        found: A sentence for each cause: ``boundary``, ``heads``, ``channels`` or ``selection``.
        evidence: The measurements behind those, and what was ruled out.
        layers: Those whose knockout costs most.
        serves: The phases that lose most without each head or group of channels.
    """

    found: dict[str, str] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    layers: list[str] = field(default_factory=list)
    serves: dict[str, list[int]] = field(default_factory=dict)

    @property
    def finding(self) -> str:
        return " ".join(self.found.values()) or "No cause was found."


def costly_layers(layers: Ablation) -> list[str]:
    """Those with a detectable cost of at least half the largest, the costliest first."""
    effects = layers._effects
    cost = np.where(effects.detected, -effects.mean_change, 0)
    order = np.argsort(-cost, kind="stable")
    return [layers.heads[i] for i in order if cost[i] > 0 and 2 * cost[i] >= cost.max()]


def find_cause(parts: Mapping[str, Any], weak: Sequence[int]) -> Cause:
    profile, cause = parts["profile"], Cause()
    if is_from_replies(profile):
        cause.found["unknown"] = "Replies alone cannot tell."
        cause.evidence.append(
            "The weights would add where windows end, which heads serve each phase, and what is "
            "dropped."
        )
        return cause
    explained = _boundary(cause, profile, weak)
    if "layers" in parts:
        _layers(cause, parts["layers"])
    if "heads" in parts:
        _heads(cause, parts["heads"], [phase for phase in weak if phase not in explained])
    if "channels" in parts:
        _channels(cause, parts["channels"])
    if "selection" in parts:
        _selection(cause, parts["selection"], weak)
    if "cache_kept" in profile.rows:
        cause.evidence.append(
            "A press is a black box. Under ChunkKV this would test what is dropped."
        )
    return cause


def _boundary(cause: Cause, profile: Measurement, weak: Sequence[int]) -> list[int]:
    """The weak phases that it explains."""
    units, straddles = rough(profile._units), profile._straddles(CLEAN)
    noun = "window (tokens that are stored or dropped as one)"
    if straddles is not None and straddling_costs(profile):
        found = straddles.to_dict()
        cause.found["boundary"] = "Facts straddle two windows."
        cause.evidence.append(
            f"Inside one {noun} a fact scores {units.amount(found['inside'])}, and across two "
            f"{units.amount(found['straddling'])}."
        )
        return [phase for phase in weak if straddles.share[phase] > 0.5]
    if split := [phase for phase in weak if phase in profile.manifest.boundaries]:
        cause.found["boundary"] = f"At {phases_named(split)} a fact straddles two windows."
        cause.evidence.append(f"There it starts on the last token of a {noun}.")
    return split


def _layers(cause: Cause, layers: Ablation) -> None:
    units, cause.layers = rough(layers._units), costly_layers(layers)
    if not cause.layers:
        cause.evidence.append("No layer's heads are detectably needed at the last token.")
        return
    top = cause.layers[0]
    cost = f"{units.number(-layers.change[top].mean())} {units.difference}"
    cause.evidence.append(
        f"Recall needs layer {top[1:]} most: a knockout, which puts in its average output, costs "
        f"{cost}."
    )


def _heads(cause: Cause, heads: Ablation, unexplained: Sequence[int]) -> None:
    cause.serves = _serving(heads, heads._effects.significant)
    if not cause.serves:
        cause.evidence.append("No single head is detectably needed at any phase.")
        return
    layer, number = (first := next(iter(cause.serves)))[1:].split("H")
    cause.evidence.append(
        f"By knockouts, {_serves(cause, f'{first} (layer {layer}, head {number})')}."
    )
    if unexplained:
        cause.found["heads"] = f"No head serves {phases_named(unexplained)} well."


def _channels(cause: Cause, channels: Ablation) -> None:
    cause.serves = _serving(channels, channels._effects.change_ci[..., 1] < 0)
    if not cause.serves:
        cause.evidence.append("No group of one layer's channels is detectably needed at any phase.")
        return
    layer, slot = (first := next(iter(cause.serves)))[1:].split("S")
    if len(cause.serves) > 1:
        cause.found["channels"] = f"Groups of layer {layer}'s channels seem to divide the phases."
    cause.evidence += [
        f"By knockouts, {_serves(cause, first)}.",
        f"{first} is the channels that favour place {slot} of a window. Random groups were not "
        "tried, so this is untested.",
    ]


def _serving(knockouts: Ablation, is_clear: np.ndarray) -> dict[str, list[int]]:
    """Each phase goes to the knockout that costs it most, if any clearly does."""
    loss = np.where(is_clear, -knockouts._effects.change, 0)
    serves: dict[str, list[int]] = {}
    for phase in np.flatnonzero(loss.max(axis=0) > 0).tolist():
        serves.setdefault(knockouts.heads[loss[:, phase].argmax()], []).append(phase)
    return serves


def _serves(cause: Cause, first: str) -> str:
    each = [f"{name} {phases_named(phases)}" for name, phases in cause.serves.items()]
    each[0] = f"{first} serves {each[0].partition(' ')[2]}"
    more = len(each) - _MOST_NAMED
    return "; ".join(each[:_MOST_NAMED] + [f"{more} more the rest"] * (more > 0))


def _selection(cause: Cause, selection: SelectionEffects, weak: Sequence[int]) -> None:
    """Forcing the fact in must do better than nothing, and than forcing other tokens in."""
    units = rough(selection._units)
    clean, fact, other = (selection._table(x)[:, weak].mean(axis=1) for x in (CLEAN, *FORCED[:2]))
    gains = np.stack([fact - clean, other - clean, fact - other], axis=1)[..., None]
    effects = paired_effects(gains, units.proportion, selection._haystacks)
    change, ci = effects.change[:, 0], effects.change_ci[:, 0]
    if min(ci[0, 0], ci[2, 0]) > 0:
        cause.found["selection"] = "Only some windows are read, and the fact's are passed over."
    cause.evidence.append(
        f"Forcing the fact's windows to be read changes the weak phases "
        f"by {units.change(change[0], ci[0])} {units.difference}; forcing others, by "
        f"{units.number(change[1], signed=True)}."
    )
