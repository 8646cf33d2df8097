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

CAUSE_STEPS = ("selection", "layers", "heads", "channels")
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
    is_pressed, selection = "cache_kept" in profile.rows, parts.get("selection")
    noun = "chunk" if is_pressed or (selection and "scheme" in selection._about) else "window"
    explained = _boundary(cause, profile, weak, noun)
    rest = [phase for phase in weak if phase not in explained]
    if selection is not None:
        _selection(cause, selection, weak, noun)
    if "layers" in parts:
        _layers(cause, parts["layers"])
    if "heads" in parts:
        _heads(cause, parts["heads"], rest)
    if "channels" in parts:
        _channels(cause, parts["channels"], rest)
    if is_pressed:
        cause.evidence.append("A press is a black box. Under ChunkKV, what it drops can be tested.")
    return cause


def _boundary(cause: Cause, profile: Measurement, weak: Sequence[int], noun: str) -> list[int]:
    """The weak phases that it explains."""
    units, straddles = rough(profile._units), profile._straddles(CLEAN)
    split, seen = [phase for phase in weak if phase in profile.manifest.boundaries], ""
    if straddles is not None and straddling_costs(profile):
        inside, across = (units.amount(straddles.to_dict()[x]) for x in ("inside", "straddling"))
        cause.found["boundary"] = f"Facts straddle two {noun}s."
        seen = f" A fact scores {inside} inside one, and {across} across two."
        split = [phase for phase in weak if straddles.share[phase] > 0.5]
    elif split:
        cause.found["boundary"] = f"At {phases_named(split)} a fact straddles two {noun}s."
        seen = " Such a fact starts on the last of them."
    if any(layer.stride > 1 for layer in profile.manifest.geometry):
        cause.evidence.append(f"A {noun} is a few tokens that are kept as one.{seen}")
    return split


def _layers(cause: Cause, layers: Ablation) -> None:
    units, cause.layers = rough(layers._units), costly_layers(layers)
    if not cause.layers:
        cause.evidence.append("No layer's heads are detectably needed at the last token.")
        return
    top = cause.layers[0]
    cost = f"{units.number(-layers.change[top].mean())} {units.difference}"
    cause.evidence.append(
        f"Recall needs layer {top[1:]} most: its knockout (its average output in its place) costs "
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


def _channels(cause: Cause, channels: Ablation, unexplained: Sequence[int]) -> None:
    cause.serves = _serving(channels, channels._effects.change_ci[..., 1] < 0)
    if not cause.serves:
        cause.evidence.append("No group of one layer's channels is detectably needed at any phase.")
        return
    layer, slot = (first := next(iter(cause.serves)))[1:].split("S")
    if unexplained:
        poorly = phases_named(unexplained)
        cause.found["channels"] = (
            f"No group of layer {layer}'s channels seems to serve {poorly} well."
        )
    cause.evidence += [
        f"By knockouts, {_serves(cause, first)}.",
        f"{first} is the stored numbers, or channels, that favour a window's place {slot}. This is "
        "untested.",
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


def _selection(cause: Cause, selection: SelectionEffects, weak: Sequence[int], noun: str) -> None:
    """Forcing the fact in must do better than nothing, and than forcing other tokens in."""
    units = rough(selection._units)
    clean, fact, other = (selection._table(x)[:, weak].mean(axis=1) for x in (CLEAN, *FORCED[:2]))
    gains = np.stack([fact - clean, other - clean, fact - other], axis=1)[..., None]
    effects = paired_effects(gains, units.proportion, selection._haystacks)
    change, ci = effects.change[:, 0], effects.change_ci[:, 0]
    if min(ci[0, 0], ci[2, 0]) > 0:
        cause.found["selection"] = f"Only some {noun}s are read, and the fact's are missed."
    gain = f"{units.change(change[0], ci[0])} {units.difference}"
    control = f", and forcing others {units.number(change[1], signed=True)}"
    cause.evidence.append(
        f"Forcing the fact's {noun}s to be read gains the weak phases {gain}"
        f"{control if ci[0, 0] > 0 else ': no clear help'}."
    )
