"""What a result says of its groups of channels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from interp.common.heads import Slot, parse_slots
from interp.common.units import Units
from interp.results.base import CLEAN
from interp.results.summary import Table, cells, cut_short
from interp.stats.groups import beyond_random
from interp.stats.resampling import ALPHA, Array

_SHOWN = 16


@dataclass(frozen=True)
class SlotGroup:
    """The channels that prefer one slot, beside random groups of as many.

    Attributes:
        layers: Those that it lies in: one, unless several groups went together.
        channels: How many it has, ``of`` those in its layers.
        phases: Those that it serves, beyond random groups; ``None`` if none were tried.
        p_adjusted: [phase]; corrected for all groups and phases of the run.
        random_change: [phase]; the random groups' mean change in the metric.
    """

    layers: tuple[int, ...]
    channels: int
    of: int
    phases: tuple[int, ...] | None = None
    p_adjusted: Array | None = None
    random_change: Array | None = None

    def describe(self, name: str) -> str:
        size = f"{self.channels} of {self.of} channels"
        if self.phases is None:
            return f"{name} has {size}, and was not tested against random groups."
        if not self.phases:
            return f"{name} ({size}) keeps to no phase detectably more than random groups do."
        phases = f"phase{'s' * (len(self.phases) > 1)} {', '.join(map(str, self.phases))}"
        return f"{name} ({size}) serves {phases}, beyond random groups."


def random_name(group: str, draw: int) -> str:
    """The condition of one of a group's controls."""
    return f"{group} random {draw}"


def size_of(group: Sequence[Slot], division: Mapping[str, Any]) -> int:
    """``division`` has each channel's slot, by site."""
    return sum(in_layer(x.layer, division).count(x.slot) for x in group)


def in_layer(layer: int | None, division: Mapping[str, Any]) -> list[Any]:
    """The slot of each of its channels."""
    own = (slots for site, slots in division.items() if site.startswith(f"blocks.{layer}."))
    return [slot for slots in own for slot in np.ravel(slots).tolist()]


def judge_groups(
    names: Sequence[str], settings: Mapping[str, Any], table: Callable[..., Array]
) -> dict[str, SlotGroup]:
    """``table`` gives [example, phase] of a condition's column, by default the metric's."""

    def gold(condition: str) -> Array:
        return np.exp(table(condition, "logprob")).mean(axis=0)

    division, groups = settings["slots"], {}
    randoms = [[random_name(x, draw) for x in names] for draw in range(settings["random_groups"])]
    left = np.array([[*map(gold, each)] for each in (names, *randoms)])
    p_values = beyond_random(gold(CLEAN), gold(CLEAN) - left)
    for i, name in enumerate(names):
        slots = parse_slots(name)
        layers = tuple(sorted({x.layer for x in slots if x.layer is not None}))
        total = sum(len(in_layer(layer, division)) for layer in layers)
        groups[name] = group = SlotGroup(layers, size_of(slots, division), total)
        if randoms:
            change = np.mean([table(each[i]) - table(CLEAN) for each in randoms], axis=(0, 1))
            phases = tuple(np.flatnonzero(p_values[i] <= ALPHA).tolist())
            groups[name] = replace(
                group, phases=phases, p_adjusted=p_values[i], random_change=change
            )
    return groups


def groups_table(
    groups: Mapping[str, SlotGroup], change: Mapping[str, Array], units: Units
) -> Table:
    rows = []
    for name, group in sorted(groups.items(), key=lambda x: not x[1].phases)[:_SHOWN]:
        row = {"group": name, "channels": f"{group.channels} of {group.of}"}
        row["change by phase"] = " ".join(cells(change[name], units, signed=True))
        if group.random_change is not None and group.p_adjusted is not None:
            row["as many at random"] = " ".join(cells(group.random_change, units, signed=True))
            row["serves"] = ",".join(map(str, group.phases or ())) or "none"
            row["least p"] = f"{group.p_adjusted.min():.2g}"
        rows.append(row)
    return Table(rows, legend=cut_short(_SHOWN, len(groups)))
