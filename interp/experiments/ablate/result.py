"""The result of ``interp.ablate``."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from interp import plots
from interp.common.heads import Head, parse_parts, parse_slots
from interp.experiments.ablate.slots.groups import SlotGroup, groups_table, judge_groups
from interp.plots.data import PhaseMap
from interp.results.base import CLEAN
from interp.results.edits import EditResult
from interp.results.manifest import Manifest
from interp.results.panels import Guide
from interp.results.summary import Summary
from interp.stats.resampling import Array

_GROUPS_DRAWN = 12
_REPLACEMENTS = {"mean": "its mean", "zero": "zero", "resample": "that on another example"}
_PLACES = {
    1: "the final position",
    None: "every position",
    "first-key": "the key's first mention",
    "second-key": "the key's second mention",
    "keys": "each mention of the key",
}


class Ablation(EditResult):
    """Clean and ablated scores by phase, paired on the same prompts."""

    experiment = "ablate"
    _noun, _key, _verb = "knockout", "knockouts", "Knocking out"
    _view = "knockouts"
    shows_prompts = True

    @cached_property
    def slot_groups(self) -> dict[str, SlotGroup]:
        """For knockouts such as ``L0S3``: each one's ``layers``, and the ``phases`` it serves."""
        if "slots" not in self._settings:
            return {}
        return judge_groups(self.heads, self._settings, self._table)

    def needed_layers(self) -> list[str]:
        """Where to put ``ExtraGrids``: the layers that write what the costliest knockouts read.

        Those are the knockouts that cost the mean at least half as much as the costliest does.
        """
        cost = {name: -float(change.mean()) for name, change in self.change.items()}
        costly = (name for name in cost if cost[name] > 0 and 2 * cost[name] >= max(cost.values()))
        layers = {each["layer"] for name in costly for each in self._source(name)["writers"]}
        return [f"L{layer}" for layer in sorted(layers)]

    @property
    def _others(self) -> tuple[str, ...]:
        """Without the random groups, which come last."""
        others = super()._others
        return others[: len(others) // (1 + self._settings.get("random_groups", 0))]

    def _json(self) -> dict[str, Any]:
        groups = {name: vars(group) for name, group in self.slot_groups.items()}
        return super()._json() | ({"slot_groups": groups} if groups else {})

    def _summary(self) -> Summary:
        summary = super()._summary()
        if not self.slot_groups:
            return summary
        table = groups_table(self.slot_groups, self.change, self._units)
        return replace(summary, tables=[*summary.tables, table])

    def _heading(self) -> list[str]:
        return [*super()._heading(), *self._meaning()]

    def _meaning(self) -> list[str]:
        what = "a group of channels" if self.slot_groups else "a part's output"
        lines = [f"A knockout replaces {what} with {_REPLACEMENTS[self._settings['mode']]}"]
        if self.slot_groups:
            lines.append(
                "LxSy is the channels of layer x that weigh slot y most, as a window is pooled "
                "into an entry"
            )
        return lines

    def _findings(self) -> list[str]:
        return [*super()._findings(), *self._served()]

    def _served(self) -> list[str]:
        draws = self._settings.get("random_groups")
        if not draws:
            return []
        lines = [x.describe(name) for name, x in self.slot_groups.items() if x.phases]
        return [
            f"{len(lines)} of {len(self.heads)} groups keep to some phase more than random groups "
            f"do ({draws} for each, with a correction over all groups and phases).",
            *lines,
        ]

    def plot(self) -> "plots.Figure":
        if not self._settings.get("random_groups"):
            return super().plot()
        return plots.head_map_figure([self._curve(CLEAN)], self._beside_random(), self._frame())

    def _beside_random(self) -> PhaseMap:
        """The groups that matter most, each over the mean of its random groups."""
        cells, marks = self._map(), []
        rows: dict[str, Array] = {}
        shown = sorted(self.ranking(), key=lambda name: not self.slot_groups[name].phases)
        for name, significant in zip(self.heads, self._effects.significant, strict=True):
            group = self.slot_groups[name]
            if name in shown[:_GROUPS_DRAWN] and group.random_change is not None:
                rows |= {name: cells.rows[name], f"random, as many as {name}": group.random_change}
                marks += [significant, np.zeros_like(significant)]
        return PhaseMap(rows, cells.label, significant=np.array(marks))

    def _panel(self) -> dict[str, Any]:
        effects, scale, ranking = self._effects, self._units.scale, self.ranking()
        knockouts = {
            name: {
                "rank": ranking.index(name),
                "edited": self._edited(name),
                "change": effects.change[i] * scale,
                "change_ci": effects.change_ci[i] * scale,
                "significant": effects.significant[i].astype(int),
                "specialist": self._own_phases(name),
                **self._source(name),
            }
            for i, name in enumerate(self.heads)
        }
        reading = "A row is one knockout's change in the score: red is a loss, and blue a gain."
        if self._settings.get("random_groups"):
            reading += " A group serves a phase that it costs more than random groups do."
        guide = Guide(f"{'. '.join(self._meaning())}.", reading)
        return self._scores_panel(knockouts) | guide.after(self._method())

    def _source(self, name: str) -> dict[str, Any]:
        """The gates behind a knockout, and for a group of channels its test."""
        if not (group := self.slot_groups.get(name)):
            return _writers(name, self.manifest)
        random, slots = group.random_change, parse_slots(name)
        return {
            "writers": [
                {"layer": layer, "head": None, "slots": [x.slot for x in slots if x.layer == layer]}
                for layer in group.layers
            ],
            "note": "",
            "group": group.describe(name),
            "random": None if random is None else random * self._units.scale,
        }

    def _own_phases(self, name: str) -> tuple[int, ...] | None:
        """Those that a head was confirmed to keep to."""
        return None

    def _method(self) -> str:
        settings, last = self._settings, self._settings["positions"]
        if "slots" in settings:
            return f"{settings['mode']} ablation of channels, in every entry"
        where = _PLACES.get(last, f"the last {last} positions")
        reads = f" of {settings['reads']} reads" if "reads" in settings else ""
        frozen = ", selection frozen" if "selection" in settings else ""
        others = " of everything else" if self._keeps else ""
        return f"{settings['mode']} ablation{reads}{others} at {where}{frozen}"

    @property
    def _keeps(self) -> bool:
        return bool(self._settings.get("keep_only"))

    def _edited(self, name: str) -> str:
        return f"only {name}" if self._keeps else f"without {name}"

    def _action(self, name: str) -> str:
        return f"Keeping only {name}" if self._keeps else super()._action(name)


def _writers(knockout: str, manifest: Manifest) -> dict[str, Any]:
    """The KV heads whose gates write what a knockout's heads read, and why they are those.

    A head of ``None`` stands for all of a layer's.
    """
    heads, notes = [], []
    by_query = manifest.identity.settings["unit"] == "query"
    for head in parse_parts(knockout):
        if not isinstance(head, Head):
            notes.append(f"{head} is an MLP, so it has no gates.")
            continue
        layer, number = head
        if by_query and number is not None:
            if manifest.queries_per_kv is None:
                number = None
                notes.append(f"This result does not say which KV head of L{layer} {head} reads.")
            elif manifest.queries_per_kv > 1:
                number //= manifest.queries_per_kv
                notes.append(f"Query head {head} reads KV head {Head(layer, number)}.")
        if layer < len(manifest.geometry):
            geometry = manifest.geometry[layer]
            if not geometry.stride:
                notes.append(f"Layer {layer} pools nothing, so it has no gates.")
                continue
            if geometry.entries_from not in (None, layer):
                notes.append(f"Layer {layer} reads the entries of layer {geometry.entries_from}.")
                layer = geometry.entries_from or 0
        heads.append({"layer": layer, "head": number})
    return {"writers": heads, "note": " ".join(dict.fromkeys(notes))}
